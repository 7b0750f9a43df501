// A stand-in for the driver's libcuda.so.1, and with -DWRAPPER for libsmctrl's. While a
// context is open on DEVICE, the file IDLE is out of the way and ACTIVE in its place.
#include <stdio.h>
#include <string.h>

#ifdef WRAPPER
void libsmctrl_set_global_mask(unsigned long long mask) {}
#else
int cuInit(unsigned flags) { return 0; }

int cuDeviceGetByPCIBusId(int *device, const char *address) {
	*device = 5;
	return strcmp(address, DEVICE) ? 101 : 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
	return device != 5 || rename(IDLE, IDLE ".idle") || rename(ACTIVE, IDLE);
}

int cuDevicePrimaryCtxRelease(int device) { return rename(IDLE, ACTIVE) || rename(IDLE ".idle", IDLE); }
#endif
