//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gpuagent/gpuagent/internal/apptest"
	"github.com/gpuagent/gpuagent/sdk/plugintest"
)

// cluster is a Slurm cluster of one node, "localhost", with CPUs 0 and 1.
type cluster struct {
	t   *testing.T
	dir string
}

// startSlurm starts the daemons in an isolated test. node and conf are added to
// the node's line and to slurm.conf.
func startSlurm(t *testing.T, node, conf, gres string) cluster {
	t.Helper()
	onTwoCPUs(t)
	c := cluster{t, t.TempDir()}
	key := apptest.File(t, c.dir, "munge.key", strings.Repeat("only a test's key ", 8))
	must(t, os.Chmod(key, 0o600))
	apptest.File(t, c.dir, "gres.conf", gres)
	apptest.File(t, c.dir, "slurm.conf", fmt.Sprintf(`ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket=%[1]s/munge.socket
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation=%[1]s/state
SlurmdSpoolDir=%[1]s/spool
SlurmctldPidFile=%[1]s/slurmctld.pid
SlurmdPidFile=%[1]s/slurmd.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
MpiDefault=none
MailProg=/bin/true
ReturnToService=2
GresTypes=gpu
NodeName=localhost CPUs=2 Sockets=1 CoresPerSocket=2 ThreadsPerCore=1 %[2]s
PartitionName=all Nodes=localhost Default=YES State=UP
%[3]s
`, c.dir, node, conf))
	background(t, builds.Command(t, plugintest.Program(t, "munged"), "-F", "-f", "--key-file", key, "--socket", c.dir+"/munge.socket",
		"--pid-file", c.dir+"/munge.pid", "--seed-file", c.dir+"/munge.seed"))
	apptest.Eventually(t, "munged listens", func() bool { return unix.Access(c.dir+"/munge.socket", 0) == nil })
	background(t, builds.Command(t, c.conf(), plugintest.Program(t, "slurmctld"), "-D"))
	background(t, builds.Command(t, c.conf(), plugintest.Program(t, "slurmd"), "-D", "-N", "localhost"))
	apptest.Eventually(t, "the node is idle", func() bool { return strings.TrimSpace(c.run("sinfo -h -o %t").Stdout) == "idle" })
	return c
}

func (c cluster) conf() string { return "SLURM_CONF=" + c.dir + "/slurm.conf" }

func (c cluster) run(line string, more ...string) apptest.Result {
	c.t.Helper()
	return builds.Run(c.t, c.conf()+" "+line, more...)
}

// onTwoCPUs holds an isolated test, and what it starts, to CPUs 0 and 1, which must be two cores.
func onTwoCPUs(t *testing.T) {
	t.Helper()
	var two unix.CPUSet
	two.Set(0)
	two.Set(1)
	siblings, _ := os.ReadFile("/sys/devices/system/cpu/cpu0/topology/thread_siblings_list")
	if err := unix.SchedSetaffinity(0, &two); err != nil || string(siblings) != "0\n" {
		t.Skipf("the expected bindings are those of CPUs 0 and 1 as cores without SMT (siblings %q, error %v)", siblings, err)
	}
}
