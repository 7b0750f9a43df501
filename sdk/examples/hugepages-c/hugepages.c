// A site check in C, which needs nothing but docs/protocol.md:
//
//   clang --target=wasm32-wasi -O2 -o hugepages.wasm hugepages.c
//
// Its messages are few and fixed, so searching them stands in for a JSON parser.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SETTING "/sys/kernel/mm/transparent_hugepage/enabled"

static char *receive(void) {
	char *line = NULL;
	size_t size = 0;
	if (getline(&line, &size, stdin) < 0)
		exit(1);
	return line;
}

static void send(const char *line) {
	puts(line);
	fflush(stdout);
}

static void check(void) {
	send("{\"call\":\"read_file\",\"id\":1,\"params\":{\"path\":\"" SETTING "\"}}");
	const char *answer = receive();
	if (strstr(answer, "[never]"))
		send("{\"result\":{\"findings\":[{\"status\":\"warn\",\"message\":\"transparent huge pages are off\","
		     "\"fix\":\"echo madvise > " SETTING "\",\"action\":\"reconfigure\"}]}}");
	else if (strstr(answer, "[always]") || strstr(answer, "[madvise]"))
		send("{\"result\":{\"findings\":[{\"status\":\"pass\",\"message\":\"transparent huge pages are on\"}]}}");
	else
		send("{\"error\":{\"message\":\"cannot read " SETTING "\"}}");
}

int main(void) {
	const char *request = receive();
	if (strstr(request, "\"method\":\"describe\""))
		send("{\"result\":{\"name\":\"hugepages\",\"version\":\"1.0.0\",\"protocol\":1,\"abilities\":[\"checker\"],"
		     "\"checks\":[{\"name\":\"hugepages.enabled\",\"summary\":\"Transparent huge pages are not switched off\"}],"
		     "\"needs\":{\"paths\":[\"" SETTING "\"]}}}");
	else if (strstr(request, "\"check\":\"hugepages.enabled\""))
		check();
	else
		send("{\"error\":{\"message\":\"no such method or check\"}}");
	return 0;
}
