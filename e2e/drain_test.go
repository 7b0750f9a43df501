//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/internal/apptest"
)

// awaitNode waits until sinfo's "state|reason" for the node starts with want.
func (c cluster) awaitNode(want string) {
	c.t.Helper()
	apptest.Eventually(c.t, "the node is "+want, func() bool { return strings.HasPrefix(c.run("sinfo -h -o %T|%E").Stdout, want) })
}

// Slurm calls the wrappers that we ship, and the fault is a real one: a file system that is not mounted.
func TestSlurmDrainsTheNodeForAFaultAndOnlyThen(t *testing.T) {
	isolate(t)
	overlay(t, "/usr", "/etc")
	builds.Run(t, "cp", builds.Binary(t), "/usr/bin").OK()
	scratch, s := t.TempDir(), builds.Service(t)
	mount := func() { must(t, unix.Mount("", scratch, "tmpfs", 0, "")) }
	unmount := func() { _ = unix.Unmount(scratch, unix.MNT_DETACH) }
	mount()
	defer unmount()
	apptest.File(t, "/etc/gpuagent", "config.yaml", fmt.Sprintf(`agent: {socket: %s, boot_grace: 0s}
checks:
  node.mounts: {drain: true, interval: 100ms, recover_after: 1s, expect: {present: [%s]}}
`, s.Client.Socket, scratch))
	s.Start("GPUAGENT_CONFIG= gpuagent serve").Ready()
	c := startSlurm(t, "", "Prolog="+packaged(t, "slurm/prolog"), "")
	apptest.File(t, "/etc/default", "gpuagent-slurm", "export "+c.conf())
	healthCheck := func(want string) {
		builds.Run(t, "env -i SLURMD_NODENAME=localhost", packaged(t, "slurm/health-check")).OK().Prints(want)
	}
	fails := func() { unmount(); s.Shows("node.mounts", core.Fail, "") }
	recovers := func() {
		mount()
		apptest.Eventually(t, "the failure is over", func() bool { return s.Metric(`gpuagent_check_status{check="node.mounts",status="pass"}`) == 1 })
	}
	ours := "drained|gpuagent: node.mounts " + scratch + ": "

	c.run("srun echo ran").OK().Is("ran")
	fails()
	c.run("srun -I20 echo ran").Is("")
	c.awaitNode(ours) // by the Prolog, and not with Slurm's own "Prolog error"
	recovers()
	healthCheck("undrained")
	c.run("srun echo ran").OK().Is("ran")

	c.run("scontrol update NodeName=localhost State=DRAIN Reason=fans").OK()
	fails()
	healthCheck("left alone")
	recovers()
	healthCheck("left alone")
	c.run("sinfo -h -o %T|%E").Is("drained|fans")
	c.run("scontrol update NodeName=localhost State=RESUME").OK()

	// From here on, slurmd runs the health check itself.
	conf, err := os.ReadFile(c.dir + "/slurm.conf")
	must(t, err)
	apptest.File(t, c.dir, "slurm.conf", string(conf)+"HealthCheckInterval=1\nHealthCheckProgram="+packaged(t, "slurm/health-check")+"\n")
	c.run("scontrol reconfigure").OK()
	fails()
	c.awaitNode(ours)
	recovers()
	c.awaitNode("idle|none")
}

func TestSlurmdAcceptsOurGresConf(t *testing.T) {
	isolate(t)
	onTwoCPUs(t)
	pretendGPUs(t, 2)
	null := int(unix.Mkdev(1, 3))
	must(t, unix.Mount("", "/dev", "tmpfs", 0, ""))
	must(t, os.Mkdir("/dev/dri", 0o755))
	for name, device := range map[string]int{"null": null, "urandom": int(unix.Mkdev(1, 9)), "kfd": null, "dri/renderD128": null, "dri/renderD136": null} {
		must(t, unix.Mknod("/dev/"+name, unix.S_IFCHR|0o666, device))
	}
	gres := builds.Run(t, "gpuagent topo --format gres --node-name localhost").OK().Prints("Gres=gpu:mi250x:2\n", "Cores=", "Links=-1,1").Stdout
	c := startSlurm(t, "Gres=gpu:mi250x:2", "", gres)
	c.run("scontrol show node").OK().Prints("Gres=gpu:mi250x:2(S:0)")
	c.run("srun --gres gpu:mi250x:2 sh -c", "echo $ROCR_VISIBLE_DEVICES/$CUDA_VISIBLE_DEVICES").OK().Is("0,1/")
}
