// A stand-in for libamd_smi, with the struct layouts of version MAJOR. It has a card
// in two partitions and a whole one, whose KFD order is the reverse of their PCI order.
// -DHANG blocks in a call, -DSPARSE leaves optional functions out, -DBROKEN a vital one.
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef uint32_t u32;
typedef uint64_t u64;
enum { OK = 0, NOT_SUPPORTED = 2, NOT_INIT = 32 };

#define TEXT (MAJOR == 24 ? 64 : 256)
typedef struct {
	char name[256];
	u32 vendor_id;
	char vendor_name[TEXT];
	u32 subvendor_id;
	u64 device_id;
	u32 revision;
	char serial[MAJOR == 24 ? 32 : 256];
	u32 oam, units;
	u64 gfx;
	u32 reserved[MAJOR == 24 ? 16 : 22];
} asic_info;
_Static_assert(sizeof(asic_info) == (MAJOR == 24 ? 456 : 896), "size of asic_info");

#if MAJOR == 24
typedef struct { u32 current, average, voltages[3], limit, reserved[11]; } power_info;
#elif MAJOR == 25
typedef struct { u64 socket; u32 current, average, voltages[3], limit, reserved[2]; } power_info;
#else
typedef struct { u64 socket; u32 current, average; u64 voltages[3]; u32 limit; u64 reserved[18]; } power_info;
#endif
_Static_assert(sizeof(power_info) == (MAJOR == 24 ? 68 : MAJOR == 25 ? 40 : 192), "size of power_info");

typedef struct { int card, partition, bus, kfd_node; } processor;
static processor processors[] = {{0, 0, 0x13, 3}, {0, 1, 0x13, 4}, {1, 0, 0x2b, 2}};
static int sockets[2], started;

u32 amdsmi_init(u64 flags) {
	puts("the real library prints too");
	started = flags == 2;
	return OK;
}

u32 amdsmi_shut_down(void) { started = 0; return OK; }

u32 amdsmi_get_lib_version(u32 *v) {
	if (MAJOR == 24 && !started) return NOT_INIT;
	v[0] = MAJOR, v[1] = 4, v[2] = 1;
	return OK;
}

u32 amdsmi_get_socket_handles(u32 *count, void **handles) {
	if (!started) return NOT_INIT;
	for (u32 i = 0; handles && i < *count && i < 2; i++) handles[i] = &sockets[i];
	*count = 2;
	return OK;
}

u32 amdsmi_get_processor_handles(int *socket, u32 *count, void **handles) {
	u32 n = 0;
	for (int i = 0; i < 3; i++) {
		if (processors[i].card != socket - sockets) continue;
		if (handles && n < *count) handles[n] = &processors[i];
		n++;
	}
	*count = n;
	return OK;
}

#ifndef BROKEN
u32 amdsmi_get_gpu_bdf_id(processor *p, u64 *id) {
	*id = (u64)p->partition << 28 | p->bus << 8 | (MAJOR == 24 ? p->partition : 0);
	return OK;
}
#endif

u32 amdsmi_topo_get_numa_node_number(processor *p, u32 *node) { *node = 0; return OK; }

u32 amdsmi_get_gpu_topo_numa_affinity(processor *p, int32_t *node) {
	*node = p->card ? -1 : 0;
	return p->partition ? NOT_SUPPORTED : OK;
}

u32 amdsmi_get_gpu_asic_info(processor *p, asic_info *info) {
#ifdef HANG
	sleep(600);
#endif
	memset(info, 0x55, sizeof *info);
	strcpy(info->name, "Stand-in MI300X");
	info->units = p->card ? 304 : 152;
	return OK;
}

u32 amdsmi_get_gpu_compute_partition(processor *p, char *mode, u32 size) {
	snprintf(mode, size, p->card ? "SPX" : "DPX");
	return OK;
}

u32 amdsmi_get_gpu_memory_partition(processor *p, char *mode, u32 size) { return NOT_SUPPORTED; }

u32 amdsmi_get_gpu_activity(processor *p, u32 *activity) {
	activity[0] = 70 + p->card, activity[1] = 0xffff;
	return OK;
}

u32 amdsmi_get_gpu_vram_usage(processor *p, u32 *usage) {
	usage[0] = 196608, usage[1] = 1024;
	return OK;
}

u32 amdsmi_get_temp_metric(processor *p, u32 sensor, u32 metric, int64_t *degrees) {
	*degrees = 60 + sensor + metric;
	return sensor == 0 ? NOT_SUPPORTED : OK;
}

u32 amdsmi_get_gpu_total_ecc_count(processor *p, u64 *counts) {
	counts[0] = 5 * p->card, counts[1] = p->card, counts[2] = 0;
	return OK;
}

#ifndef SPARSE
u32 amdsmi_get_gpu_kfd_info(processor *p, u32 *info) {
	info[2] = p->kfd_node, info[3] = p->partition;
	return OK;
}

u32 amdsmi_get_power_info(processor *p, power_info *info) {
	memset(info, 0x55, sizeof *info);
	info->current = p->card ? 0xffff : 400, info->average = 300;
	info->limit = MAJOR == 24 ? 750 : 750000000;
	return OK;
}
#endif
