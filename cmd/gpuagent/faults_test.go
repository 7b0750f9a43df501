package main

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/internal/apptest"
	"github.com/gpuagent/gpuagent/internal/health"
)

func rogueProcess(t testing.TB) string {
	skipIfShort(t)
	return builds.Build(t, "gpuagent-rogue", "./cmd/gpuagent/testdata/rogue")
}

func rogueModule(t testing.TB) string {
	skipIfShort(t)
	return builds.Build(t, "rogue.wasm", "./cmd/gpuagent/testdata/rogue", apptest.WASM)
}

// costsOnlyItsOwnAnswer checks that the plugin "rogue" gives one unknown finding while another checker answers.
func costsOnlyItsOwnAnswer(t *testing.T, config, want string) {
	t.Helper()
	tmp := apptest.ShortTempDir(t)
	result := run(t, config+"TMPDIR="+tmp+" gpuagent check --json --node example:h100 rogue node.nvme").Exits(3)
	f := apptest.JSON[health.Report](result).Findings
	if len(f) != 2 || f[0].Status != core.Unknown || !strings.Contains(f[0].Message, want) || f[1].Status != core.Pass || result.Stderr != "" {
		t.Errorf("want one unknown with %q, and a pass: %s", want, result)
	}
	leavesNothing(t, tmp, "")
}

// leavesNothing wants tmp empty, and the processes in the file mark gone.
func leavesNothing(t *testing.T, tmp, mark string) {
	t.Helper()
	if left, _ := filepath.Glob(tmp + "/*"); len(left) > 0 {
		t.Errorf("left behind: %q", left)
	}
	pids, err := os.ReadFile(mark)
	if mark != "" && len(pids) == 0 {
		t.Fatalf("the plugin noted no process: %v", err)
	}
	for pid := range strings.FieldsSeq(string(pids)) {
		apptest.Eventually(t, "process "+pid+" is gone", func() bool {
			stat, err := os.ReadFile("/proc/" + pid + "/stat")
			return err != nil || bytes.Contains(stat, []byte(") Z "))
		})
	}
}

func TestAPluginThatMisbehavesInACheck(t *testing.T) {
	const late = "no answer within"
	for do, want := range map[string][2]string{ // as a process, as a module
		"panic":        {"panicked: in the call", "panicked: in the call"},
		"crash":        {"(exit status 2): panic: in a goroutine", "(exit status 2): panic: in a goroutine"},
		"exit":         {"exit status 3", "exit status 3"},
		"hang":         {late, late},
		"spin":         {late, late},
		"stop":         {late, ""},
		"hog":          {"more than its 100 MiB", "ran out of its 100 MiB"},
		"flood":        {late, "the limit of"},
		"flood-stderr": {late, "more than the limit of 32 MiB"},
		"garbage":      {"", `sent "hello", which is not a message`},
		"huge":         {"past the limit of 16 MiB", ""},
		"nothing":      {"no finding", "no finding"},
		"nonsense":     {`the status "fine"`, `the status "fine"`},
	} {
		t.Run(do, func(t *testing.T) {
			t.Parallel()
			for i, path := range []string{rogueProcess(t), rogueModule(t)} {
				timeout, mark, memory := "60s", "", 1024
				if do == "hog" {
					memory = 100
				}
				if want[i] == late {
					timeout = "2s"
				}
				if i == 0 {
					mark = t.TempDir() + "/mark"
				}
				if want[i] != "" {
					const config = "plugins: {rogue: {path: %s, memory_mib: %d, settings: {do: %s, mark: %q}}}\nchecks: {rogue.it: {timeout: %s}}"
					costsOnlyItsOwnAnswer(t, apptest.Configured(t, config, path, memory, do, mark, timeout), want[i])
					leavesNothing(t, t.TempDir(), mark)
				}
			}
		})
	}
}

func TestAPluginThatDoesNotStart(t *testing.T) {
	for script, want := range map[string]string{
		"#!/bin/sh\necho 'no such library' >&2; exit 127": "(exit status 127): no such library",
		"#!/bin/sh\nsleep 600":                            "no answer within 1s",
		"#!/bin/sh\nkill -STOP $$":                        "no answer within 1s",
		"#!/bin/sh\necho Welcome; sleep 600":              `printed "Welcome" in place of the handshake`,
		"#!/bin/sh\nexec yes":                             `printed "y" in place of the handshake`,
		"#!/bin/sh\nexec cat /dev/zero":                   "in place of the handshake",
		"#!/bin/sh\necho '1|2|unix|/x|grpc'; sleep 600":   "speaks protocol 2, but this gpuagent speaks 1",
		"#!/bin/sh\necho '1|1|unix|/x|grpc'; sleep 600":   "plugin rogue: ",
		"no program": "cannot start",
	} {
		costsOnlyItsOwnAnswer(t, apptest.Configured(t, "plugins: {rogue: {path: %s, timeout: 1s}}", apptest.File(t, t.TempDir(), "p", script)), want)
	}
	module, err := os.ReadFile(rogueModule(t))
	must(t, err)
	for content, want := range map[string]string{
		"text": "not a usable WASM module", string(module[:len(module)/2]): "not a usable WASM module",
		"\x00asm\x01\x00\x00\x00":                              "ended without an answer",
		replying(`{"result":{"name":"rogue","protocol":2}}`):   "speaks protocol 2, but this gpuagent speaks 1",
		replying(`{"result":{"name":"rogue","protocol":"1"}}`): "a result of the wrong shape",
		replying(`{}`): "neither a result nor an error",
	} {
		costsOnlyItsOwnAnswer(t, apptest.Configured(t, "plugins: {rogue: {path: %s}}", apptest.File(t, t.TempDir(), "p.wasm", content)), want)
	}
}

// replying assembles a module that prints one short line, without reading its request.
func replying(line string) string {
	sized := func(s string) string { return string([]byte{byte(len(s))}) + s }
	line += "\n"
	return "\x00asm\x01\x00\x00\x00" +
		"\x01" + sized("\x02\x60\x04\x7f\x7f\x7f\x7f\x01\x7f\x60\x00\x00") + // types
		"\x02" + sized("\x01"+sized("wasi_snapshot_preview1")+sized("fd_write")+"\x00\x00") +
		"\x03" + sized("\x01\x01") + "\x05" + sized("\x01\x00\x01") + // a function, a page of memory
		"\x07" + sized("\x02"+sized("_start")+"\x00\x01"+sized("memory")+"\x02\x00") +
		"\x0a" + sized("\x01"+sized("\x00\x41\x01\x41\x00\x41\x01\x41\x00\x10\x00\x1a\x0b")) + // fd_write(1, iovec at 0, 1, 0)
		"\x0b" + sized("\x01\x00\x41\x00\x0b"+sized("\x08\x00\x00\x00"+sized(line)[:1]+"\x00\x00\x00"+line))
}

func TestNothingOutlivesAKillOrAnExec(t *testing.T) {
	for _, do := range []string{"hang", "stop"} {
		tmp, mark := apptest.ShortTempDir(t), t.TempDir()+"/mark"
		config := apptest.Configured(t, "plugins: {rogue: {path: %s, timeout: 5m, settings: {do: %s, mark: %s}}}", rogueProcess(t), do, mark)
		cmd := builds.Command(t, strings.Fields(config+"TMPDIR="+tmp+" gpuagent check rogue")...)
		must(t, cmd.Start())
		apptest.Eventually(t, "the plugin is in its check", func() bool { pids, _ := os.ReadFile(mark); return len(pids) > 0 })
		must(t, cmd.Process.Kill())
		_ = cmd.Wait()
		leavesNothing(t, tmp, mark)
	}

	tmp, mark := apptest.ShortTempDir(t), t.TempDir()+"/mark"
	config := apptest.Configured(t, "plugins: {rogue: {path: %s, serves: launch, settings: {mark: %s}}}", rogueProcess(t), mark)
	cmd := builds.Command(t, append(strings.Fields(config+"TMPDIR="+tmp+" gpuagent run sh -c"), "echo children: $(cat /proc/$$/task/$$/children | wc -w); cat")...)
	stdin, _ := cmd.StdinPipe()
	stdout, _ := cmd.StdoutPipe()
	must(t, cmd.Start())
	if line, _ := bufio.NewReader(stdout).ReadString('\n'); line != "children: 1\n" && line != "children: 0\n" {
		t.Errorf("the program has inherited a child beside its own: %q", line)
	}
	leavesNothing(t, tmp, mark)
	must(t, stdin.Close())
	must(t, cmd.Wait())
}

func TestAFailedLauncherFailsTheRank(t *testing.T) {
	const config = "plugins: {rogue: {path: %s, serves: launch, timeout: %s, settings: {do: %s}}}"
	run(t, apptest.Configured(t, config, rogueProcess(t), "60s", "exit")+"gpuagent run echo ran").Fails(125, "plugin rogue: ended").Is("")
	run(t, apptest.Configured(t, config, rogueProcess(t), "1s", "hang")+"gpuagent run echo ran").Fails(125, "no answer within 1s").Is("")
	run(t, apptest.Configured(t, config, rogueProcess(t), "60s", "inject")+"gpuagent plan --format shell").Fails(1, "cannot be an environment variable")
	run(t, apptest.Configured(t, "plugins: {rogue: {path: %s, serves: discover}}", rogueProcess(t))+"gpuagent run echo ran").Fails(125, "plugin rogue is not a vendor")
}

func TestACommandInAProcessActsAsTheUser(t *testing.T) {
	dirs := "GPUAGENT_PLUGIN_DIRS=" + filepath.Dir(rogueProcess(t))
	input := strings.Repeat("\xff\x00 more than one chunk", 100_000)
	cmd := builds.Command(t, dirs, "TMPDIR=/"+strings.Repeat("long", 30), "gpuagent", "relay", "sh", "-c", "exit 5")
	cmd.Stdin, cmd.Dir = strings.NewReader(input), t.TempDir()
	if got := apptest.Run(t, cmd).Exits(5).Logs("relayed in " + cmd.Dir); got.Stdout != input {
		t.Errorf("%d of %d bytes came back", len(got.Stdout), len(input))
	}
	run(t, dirs+" gpuagent relay no-such-program").Exits(1).Logs("no-such-program: file does not exist")

	var stderr strings.Builder
	cmd = builds.Command(t, dirs, "gpuagent", "relay", "sh", "-c", "echo up; exec sleep 60")
	cmd.Stderr = &stderr
	stdout, _ := cmd.StdoutPipe()
	must(t, cmd.Start())
	_, _ = fmt.Fscanln(stdout, new(string))
	must(t, cmd.Process.Signal(syscall.SIGTERM))
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 128+15 || !strings.Contains(stderr.String(), "relayed in") {
		t.Errorf("after SIGTERM: %s, with %q", cmd.ProcessState, stderr.String())
	}
}
