// Holds a control region as a process under libsmctrl's wrapper does: holder NAME SIZE.
// It watches the mask as kernel launches would. For each line of input it prints the 16
// bytes, and how often it has seen every TPC disabled.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

static volatile uint64_t *mask;
static volatile long dark;

static void *watch(void *unused) {
	for (;;) {
		// A pair that changed while it was being read was never in memory.
		uint64_t low = mask[0], high = mask[1];
		if (low == mask[0] && !~low && !~high) dark++;
	}
}

int main(int argc, char **argv) {
	int size = atoi(argv[2]), fd = memfd_create(argv[1], MFD_CLOEXEC);
	pthread_t watcher;
	if (fd < 0 || ftruncate(fd, size)) return 1;
	if (size) mask = mmap(NULL, 16, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (getenv("WATCH")) pthread_create(&watcher, NULL, watch, NULL);
	if (getenv("PRIVATE")) prctl(PR_SET_DUMPABLE, 0);
	do {
		for (int i = 0; i < size; i++) printf("%02x", ((volatile unsigned char *)mask)[i]);
		printf(" %ld\n", dark);
		fflush(stdout);
	} while (getchar() != EOF);
}
