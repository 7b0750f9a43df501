//go:build e2e

package e2e

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuagent/gpuagent/internal/apptest"
	"github.com/gpuagent/gpuagent/sdk/plugintest"
)

// guestMachine has NUMA nodes 0 (CPUs 0-3) and 1 (CPUs 4-7) of two cores each,
// a node 2 with only memory, and two NVMe drives behind a PCIe switch on node 1.
// With a thread for each CPU, QEMU 7.2 crashes in some boots.
const guestMachine = `-accel tcg,thread=single -M q35 -cpu Nehalem -m 768 -smp 8,sockets=2,cores=2,threads=2 -nic none -vga none -nographic -no-reboot
-object memory-backend-ram,id=m0,size=256M -object memory-backend-ram,id=m1,size=256M -object memory-backend-ram,id=m2,size=256M
-numa node,nodeid=0,cpus=0-3,memdev=m0 -numa node,nodeid=1,cpus=4-7,memdev=m1 -numa node,nodeid=2,memdev=m2
-numa dist,src=0,dst=1,val=30 -numa dist,src=0,dst=2,val=40 -numa dist,src=1,dst=2,val=15
-device pxb-pcie,id=pxb,bus_nr=128,numa_node=1 -device pcie-root-port,id=root,bus=pxb,chassis=1
-device x3130-upstream,id=up,bus=root
-device xio3130-downstream,id=down0,bus=up,chassis=2 -device xio3130-downstream,id=down1,bus=up,chassis=3
-blockdev null-co,node-name=d0,size=67108864,read-zeroes=on -device nvme,drive=d0,serial=d0,bus=down0
-blockdev null-co,node-name=d1,size=67108864,read-zeroes=on -device nvme,drive=d1,serial=d1,bus=down1`

// guest is one boot of Debian's kernel under QEMU, with busybox and gpuagent.
type guest struct {
	// script is run by sh. "section NAME" starts a part of its output.
	script string
	// copies gives files or folders of the host, by their path in the guest.
	copies map[string]string
	// qemu and kernel are further arguments of each.
	qemu, kernel string
}

// boot returns the script's output by section.
func (g guest) boot(t *testing.T) map[string]string {
	t.Helper()
	cache, _ := os.UserCacheDir()
	kernel := cmp.Or(os.Getenv("GPUAGENT_TEST_KERNEL"), filepath.Join(cache, "gpuagent-ci", "vmlinuz"))
	if _, err := os.Stat(kernel); err != nil {
		plugintest.Missing(t, "no guest kernel: .ci/install unpacks one, or set GPUAGENT_TEST_KERNEL: %v", err)
	}
	root, image := t.TempDir(), filepath.Join(t.TempDir(), "initrd")
	apptest.File(t, root, "bin/test.sh", "section() { echo \"@@ $1\"; }\n"+g.script)
	apptest.File(t, root, "init", `#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /tmp
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev
echo "@@ booted"
sh /bin/test.sh 2>&1
echo "@@ end"
poweroff -f
`)
	builds.Run(t, "cp", plugintest.Program(t, "busybox"), builds.Binary(t), root+"/bin").OK()
	for to, from := range g.copies {
		must(t, os.MkdirAll(filepath.Dir(root+to), 0o755))
		builds.Run(t, "cp -a", from, root+to).OK()
	}
	builds.Run(t, "sh -c", `cd "$0" && find . | "$2" -o -H newc --quiet > "$1"`, root, image, plugintest.Program(t, "cpio")).OK()

	result := builds.Run(t, plugintest.Program(t, "qemu-system-x86_64")+" "+guestMachine+" "+g.qemu,
		"-kernel", kernel, "-initrd", image, "-append", "console=ttyS0 quiet loglevel=1 panic=-1 "+g.kernel).OK().Prints("@@ end")
	sections := map[string]string{}
	for _, part := range strings.Split(strings.ReplaceAll(result.Stdout, "\r", ""), "@@ ")[1:] {
		name, text, _ := strings.Cut(part, "\n")
		sections[name] = strings.TrimSpace(text)
	}
	return sections
}
