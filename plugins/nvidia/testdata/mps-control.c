// A stand-in for "nvidia-cuda-mps-control -d". It adds a line to the file "starts" in its
// pipe folder, with its daemon's PID and what it was given of the first client's limits.
// The daemon is slow to listen, and ends by itself after a minute.
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static const char *env(const char *name) { return getenv(name) ? getenv(name) : "-"; }

int main(void) {
	if (chdir(env("CUDA_MPS_PIPE_DIRECTORY"))) return 1;
	pid_t pid = fork();
	if (pid) {
		FILE *starts = fopen("starts", "a");
		fprintf(starts, "%d %s %s\n", pid, env("CUDA_VISIBLE_DEVICES"), env("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"));
		return fclose(starts);
	}
	alarm(60);
	usleep(200000);
	struct sockaddr_un address = {AF_UNIX, "control"};
	int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	unlink("control");
	if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 2)) return 1;
	for (;;) close(accept(listener, NULL, NULL));
}
