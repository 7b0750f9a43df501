package main

import (
	"encoding/xml"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/internal/apptest"
	"github.com/gpuagent/gpuagent/internal/health"
	"github.com/gpuagent/gpuagent/sdk/nodebuild"
)

const faulty = "GPUAGENT_NODE=example:h100-faulty "

func TestEachReaderGetsItsOwnExitCodes(t *testing.T) {
	empty := "GPUAGENT_NODE=" + apptest.Saved(t, nodebuild.Build(nodebuild.Spec{})) + " "
	for _, c := range []struct {
		env, name     string
		nagios, other int
		first         string
	}{
		{faulty, "node.nvme", 0, 0, "GPUAGENT OK: 1 pass"},
		{faulty, "node.pcie-link", 1, 0, "GPUAGENT WARNING: 0000:43:00.0: the link of GPU 2 has 8"},
		{faulty, "", 2, 1, "GPUAGENT CRITICAL: 0000:8b:00.0: Xid 48"},
		{empty, "node.gpu-count", 3, 3, "GPUAGENT UNKNOWN: "},
		{faulty, "no-such", 3, 3, "GPUAGENT UNKNOWN: no check or checker"},
		{faulty, "--bogus", 3, 3, "GPUAGENT UNKNOWN: unknown flag"},
	} {
		check := func(format string) apptest.Result { return run(t, c.env+"gpuagent check --format "+format+" "+c.name) }
		check("table").Exits(c.nagios)
		check("json").Exits(c.nagios)
		line, _, _ := strings.Cut(check("nagios").Exits(c.nagios).Stdout, "\n")
		if !strings.HasPrefix(line, c.first) || !regexp.MustCompile(`^[^|]+ \|( \w+=\d+;\d*;\d*;0)+$`).MatchString(line) {
			t.Errorf("got %q, want %q and performance data", line, c.first)
		}
		if npd := check("npd").Exits(c.other); strings.Count(npd.Stdout, "\n") != 1 {
			t.Errorf("want one line: %s", npd)
		}
		var junit struct {
			Failures int        `xml:"failures,attr"`
			Failed   []struct{} `xml:"testsuite>testcase>failure"`
		}
		if must(t, xml.Unmarshal([]byte(check("junit").Exits(c.other).Stdout), &junit)); junit.Failures != len(junit.Failed) || (junit.Failures > 0) != (c.other == 1) {
			t.Errorf("%s: got %+v", c.name, junit)
		}
	}
}

func TestFailuresComeFirst(t *testing.T) {
	report := apptest.JSON[health.Report](run(t, faulty+"gpuagent check --json").Exits(2))
	for i, f := range report.Findings[1:] {
		if f.Status.Severity() > report.Findings[i].Status.Severity() {
			t.Errorf("%+v comes after %+v", f, report.Findings[i])
		}
	}
	if f := report.Findings[0]; report.Status != core.Fail || f.Subject != "0000:8b:00.0" || f.Fix == "" || f.Action != core.ActionResetGPU {
		t.Errorf("got %s, led by %+v", report.Status, f)
	}
}

func TestConfigSteersACheck(t *testing.T) {
	const line = faulty + "gpuagent check node.pcie-link"
	steer := func(text string) string { return apptest.Configured(t, "checks: {node.pcie-link: {%s}}", text) }
	run(t, steer("enabled: false")+line).OK().Prints("disabled in the config")
	run(t, steer("enabled: false")+faulty+"gpuagent check node").Lacks("pcie-link")
	run(t, steer("observe_only: true")+line).OK().Prints("warn", "(observe only)")
	run(t, steer("severity: fail")+line).Exits(2)
	run(t, steer("expect: {gpu_width: 16}")+line).Exits(2).Prints("but 16 are expected")
	run(t, steer("expect: {gpu_width: 16}, severity: warn")+line).Exits(1)
	run(t, steer("expect: {width: 16}")+line).Exits(3).Prints(`unknown field "width"`)

	listing := run(t, steer("observe_only: true")+"gpuagent check --list").OK().Prints("observe", "expect.gpu_width: ", "needs root")
	for _, p := range builtins() {
		for _, check := range p.Describe().Checks {
			listing.Prints(check.Name, check.Summary)
		}
	}
}

func TestAPluginsTextStaysText(t *testing.T) {
	config := apptest.Configured(t, "plugins: {rogue: {path: %s, settings: {do: markup}}}", rogueProcess(t))
	run(t, config+"gpuagent check rogue").Exits(2).Lacks("\x1b")
	if nagios := run(t, config+"gpuagent check rogue --format nagios").Lacks("\x1b"); strings.Count(nagios.Stdout, "|") != 1 || strings.Count(nagios.Stdout, "\n") != 2 {
		t.Error(nagios)
	}
	must(t, xml.Unmarshal([]byte(run(t, config+"gpuagent check rogue --format junit").Lacks("<script>").Stdout), new(struct{})))
}

func TestACheckNamesThePrivilegeThatItLacks(t *testing.T) {
	skipIfShort(t)
	if restricted, _ := os.ReadFile("/proc/sys/kernel/dmesg_restrict"); os.Geteuid() != 0 {
		t.Skip("becoming another user needs root")
	} else if kmsg, err := os.Stat("/dev/kmsg"); err != nil || string(restricted) != "1\n" && kmsg.Mode().Perm()&4 != 0 {
		t.Skip("anyone may read the kernel log here")
	}
	cmd := builds.Command(t, "gpuagent", "check", "node.lockups")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	apptest.Run(t, cmd).Exits(3).Prints("needs CAP_SYSLOG")
}

func TestAFailedExportIsNotAQuietLog(t *testing.T) {
	check := func(log string) apptest.Result {
		tree, err := nodebuild.Example("h100")
		must(t, err)
		tree.Write("/dev/kmsg", log)
		return run(t, "gpuagent check nvidia.xid --node", apptest.Saved(t, tree))
	}
	check("[    1.000000] usb 1-1: new device\r\n").OK()
	check("\x1f\x8b\x08\x00").Exits(3).Prints("is compressed")
	for _, log := range []string{"", "dmesg: read kernel buffer failed: Operation not permitted\n", "Hint: You are not…\n-- No entries --\n"} {
		check(log).Exits(3).Prints("holds no messages")
	}
}
