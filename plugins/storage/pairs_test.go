package storage_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gpuagent/gpuagent/plugins/storage/internal/pairing"
	"github.com/gpuagent/gpuagent/sdk/nodebuild"
	"github.com/gpuagent/gpuagent/sdk/pci"
	"github.com/gpuagent/gpuagent/sdk/plugintest"
)

const peerDistance = "/proc/driver/nvidia-fs/peer_distance"

func (n *node) pairs(paths ...string) []pairing.Pair {
	n.t.Helper()
	return decode[struct {
		Pairings []struct{ GPUs []pairing.Pair }
	}](n.t, n.run("storage", append(paths, "--pairs", "--json")...).stdout).Pairings[0].GPUs
}

// summarise writes pairs in the words of pairing.expected.tsv.
func summarise(pairs []pairing.Pair, class string) (explicit, byLoad string) {
	load, total := map[string]int{}, 0
	var words []string
	for _, p := range pairs {
		d := map[string]*pairing.Device{"nvme": p.NVMe, "network": p.NIC}[class]
		words, total = append(words, p.PCI[5:]+"="+d.PCI[5:]), total+d.Distance
		load[d.PCI]++
	}
	for _, gpus := range load {
		if gpus != 2 {
			return fmt.Sprint(strings.Join(words, " "), " total ", total), ""
		}
	}
	return "", fmt.Sprint("two GPUs on each drive, total ", total)
}

func TestPairingOfEachTableLayout(t *testing.T) {
	for _, row := range table(t, "nvidia-fs/pairing.expected.tsv") {
		n := &node{Tree: plugintest.NewTree(), t: t, snapshot: true}
		n.Write(peerDistance, data(t, "nvidia-fs/"+row["file"]))
		explicit, byLoad := summarise(n.pairs(), row["class"])
		if want, _, _ := strings.Cut(row["right_result"], " ("); byLoad != want && !strings.HasPrefix(explicit, want) {
			t.Errorf("%s: got %s%s, want %s", row["file"], explicit, byLoad, want)
		}
	}
}

func TestSysfsGivesTheTablesAnswer(t *testing.T) {
	n := newNode(t, specOf(t, "nvidia-fs/peer_distance.made-greedy.devices.tsv", nodebuild.H100()))
	for source, content := range map[string]string{"sysfs": "", "peer_distance": data(t, "nvidia-fs/peer_distance.made-greedy.txt")} {
		n.Write(peerDistance, content)
		pairs := n.pairs()
		if got, _ := summarise(pairs, "nvme"); got != "19:00.0=22:00.0 1f:00.0=1c:00.0 total 10" || pairs[0].NVMe.Source != source {
			t.Errorf("from %s: %s", pairs[0].NVMe.Source, got)
		}
	}
	n.Write(peerDistance, "gpu peer class\n")
	contains(t, n.run("storage", "--pairs").stderr, "distances come from sysfs", "peer_distance:1: the header has no column")
}

func TestTiesGoToTheFasterLink(t *testing.T) {
	n := nvidiaNode(t)
	n.Write(pci.Root+"/"+driveAddress+"/current_link_speed", "8.0 GT/s PCIe")
	if got := n.pairs()[0].NVMe.Name; got != "nvme1" {
		t.Errorf("drive = %s", got)
	}
}

func TestTheRealESC8000A(t *testing.T) {
	n := esc8000a(t)
	topology := n.host().Topology
	for _, row := range table(t, "machines/esc8000a-e12/distance.derived.tsv") {
		if got := fmt.Sprint(pci.Distance(*topology.Device(row["gpu"]), *topology.Device(row["peer"]))); got != row["p2pdist"] {
			t.Errorf("distance = %s, want %v", got, row)
		}
	}

	// The lone drive is nearest to two GPUs, but is not behind the path.
	if !slices.ContainsFunc(n.pairs(), func(p pairing.Pair) bool { return p.NVMe.PCI == "0000:02:00.0" && p.NIC.Distance == 130 }) {
		t.Error("without a path, no GPU has the lone drive")
	}
	var got []string
	for _, p := range n.pairs("/data") {
		got = append(got, fmt.Sprint(p.NVMe.PCI[:6], " ", p.NVMe.Distance, " ", p.NIC))
	}
	if want := "0000:6 134 <nil>,0000:6 134 <nil>,0000:6 261 <nil>,0000:6 261 <nil>"; strings.Join(got, ",") != want {
		t.Errorf("with the path: %s", got)
	}

	n.mount("nfs4", "s:/v", "rw,proto=rdma")
	if p := n.pairs("/data")[0]; p.NVMe != nil || p.NIC == nil {
		t.Errorf("for NFS: %+v", p)
	}
	n.mount("tmpfs", "tmpfs", "rw")
	if none, lost := n.run("storage", "--pairs", "/data"), n.run("storage", "--pairs", "/nowhere"); none.status != 1 || lost.status != 3 {
		t.Errorf("exit statuses %d and %d", none.status, lost.status)
	}
}
