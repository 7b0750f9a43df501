package main

import (
	"os"
	"strings"
	"testing"

	"github.com/gpuagent/gpuagent/internal/apptest"
	"github.com/gpuagent/gpuagent/sdk/nodebuild"
	"github.com/gpuagent/gpuagent/sdk/plugintest"
)

// The faults of AMD's gpurun are numbered as in docs/gpurun.md. Faults 1 to 3 are in run_test.go.
func TestGpurunsFaultsAreCorrected(t *testing.T) {
	const (
		rocr = "ROCR_VISIBLE_DEVICES"
		apu  = "GPUAGENT_NODE=example:mi300a "
		show = `echo $ROCR_VISIBLE_DEVICES $HSA_CU_MASK $OMPX_TARGET_TEAM_PROCS $CUDA_VISIBLE_DEVICES $LIBOMPTARGET_NUM_MULTI_DEVICES`
	)
	// Two cards of two partitions: KFD's order is not the bus's, and the second's numa_node is -1.
	odd := nodebuild.Build(nodebuild.Spec{NUMA: nodebuild.Nodes(2, 2, 4, 8), Cpuset: &nodebuild.Cpuset{CPUs: "1-7", Mems: "0-1"}, GPUs: []nodebuild.GPU{
		{Slot: nodebuild.BehindSwitch(0x80, 0, 0), Model: nodebuild.MI300X(), Partitions: 2},
		{Slot: nodebuild.BehindSwitch(0x10, 0, 1), Model: nodebuild.MI300X(), Partitions: 2},
	}})
	odd.Write("/sys/bus/pci/devices/0000:13:00.0/numa_node", "-1\n")
	odd.Remove("/proc/sys/kernel/numa_balancing")
	oddNode := "GPUAGENT_NODE=" + apptest.Saved(t, odd) + " "
	dry := func(t *testing.T, env, flags string) apptest.Result {
		return run(t, env+" gpuagent gpurun -dryrun "+flags+" app")
	}
	told := func(t *testing.T, env, flags string) apptest.Result {
		return run(t, env+" gpuagent gpurun "+flags+" sh -c", show)
	}

	for name, test := range map[string]func(*testing.T){
		"4 local allocation": func(t *testing.T) {
			dry(t, apu, "-l -m").Is(rocr + " 0   ['numactl', '--physcpubind', '0-23,96-119', '--localalloc', 'app']")
		},
		"5 several devices": func(t *testing.T) {
			told(t, apu+mpi(1, 2), "-md 2").Is("2,3 228 2")
			told(t, apu, "-md 3").Is("0,1,2 228 3")
			told(t, apu, "-md 5").Fails(1, "pool holds 4")
			run(t, apu+"gpuagent gpurun -md").Fails(2, "-md needs")
		},
		"6 a preset list is the pool": func(t *testing.T) {
			told(t, apu+mpi(1, 2)+rocr+"=3,2", "").Is("2 228")
			told(t, "GPUAGENT_NODE=example:mi250x "+rocr+"=GPU-003000000e0a3b1e", "").Is("2 110")
			told(t, apu+rocr+"=", "").OK().Is("")
		},
		"7 never outside the preset": func(t *testing.T) {
			told(t, apu+rocr+"=-1", "").OK().Is("")
			told(t, apu+rocr+"=3 GPURUN_DEVICE_BIAS=1", "").Is("3 228")
			told(t, apu+mpi(3, 4)+"GPURUN_DEVICE_BIAS=2", "").Is("1 228")
		},
		"8 -nr and -nm": func(t *testing.T) {
			dry(t, apu, "-nr").Fails(2, "-nr needs")
			dry(t, "GPUAGENT_NODE=example:mi250x "+rocr+"=1", "-nr").Prints(rocr+" 1 ", "'--membind', '1'")
			dry(t, "GPUAGENT_NODE=example:mi250x "+mpi(2, 4), "-nm").Prints(rocr+" 2 ", "'--membind', '2'")
		},
		"9 the GPU whatever the method": func(t *testing.T) {
			dry(t, apu+mpi(2, 4), "-taskset").Is(rocr + " 2   ['taskset', '-c', '48-71,144-167', 'app']")
			dry(t, apu+mpi(2, 4), "-nobind").Is(rocr + " 2   ['app']")
		},
		"10 other launchers": func(t *testing.T) {
			told(t, apu+"SLURM_LOCALID=3", "").Is("3 228")
			told(t, apu+"MPI_LOCALRANKID=2 MPI_LOCALNRANKS=4", "").Is("2 228")
		},
		"11 masks": func(t *testing.T) {
			const gcd = "GPUAGENT_NODE=example:mi250x "
			told(t, gcd+mpi(8, 9), "").Is("0 0:0x3fffffffffffff80000000000000 55")
			told(t, gcd+mpi(8, 9)+"GPURUN_DEVICE_BIAS=1", "").Is("1 0:0x3fffffffffffff80000000000000 55")
			told(t, gcd+mpi(7, 9), "").Is("7 110")
			told(t, gcd+mpi(8, 9), "-nomask").Is("0 110")
			told(t, gcd+mpi(8, 9)+"GPURUN_MASK_POLICY=nomask", "").Is("0 110")
			told(t, gcd+mpi(8, 9)+"HSA_CU_MASK=0:0xff", "").Is("0 0:0xff")
			told(t, gcd+"SLURM_LOCALID=3", "-q").Lacks("WARN")
		},
		"12 disjoint cores within those allowed": func(t *testing.T) {
			dry(t, oddNode+mpi(0, 2), "-taskset").Prints("'-c', '1',")
			dry(t, oddNode+mpi(1, 2), "-taskset").Prints("'-c', '2',")
		},
		"13 numa_node -1":           func(t *testing.T) { dry(t, oddNode+mpi(2, 3), "").Prints(rocr+" 2 ", "'4', '--membind', '1'") },
		"14 a partition's own card": func(t *testing.T) { dry(t, oddNode+mpi(3, 4), "").Prints(rocr+" 3 ", "'5', '--membind', '1'") },
		"15 one-line errors": func(t *testing.T) {
			dry(t, "GPUAGENT_NODE=example:h100", "").Fails(1, "gpurun: no AMD GPU")
			dry(t, apu+"GPURUN_BYPASS=yes", "").Fails(2, "GPURUN_BYPASS")
			run(t, apu+"gpuagent gpurun -topo").OK().Prints("0 \t 0 \t 0 \t GPU-XX \t 0-23,96-119\n")
			dry(t, apu, "-amdsmi").OK().Logs("the topology comes from sysfs")
			dry(t, apu, "-rocmsmi").OK().Logs("the topology comes from sysfs")
		},
		"16 unknown options": func(t *testing.T) {
			dry(t, apu, "-numatcl").Fails(2, `unknown option "-numatcl"`)
			dry(t, apu, "-nobind -- -odd").Prints("['-odd', 'app']")
			run(t, "gpuagent gpurun -h").OK().Prints("-numactl").Lacks("-numatcl")
		},
		"17 a dry run never runs": func(t *testing.T) { run(t, "GPURUN_BYPASS=1 gpuagent gpurun -dryrun sh -c", "exit 9").OK() },
		"18 one filter":           func(t *testing.T) { told(t, apu+"CUDA_VISIBLE_DEVICES=2", "").Is("2 228") },
		"19 padded UUIDs": func(t *testing.T) {
			run(t, "gpuagent gpurun --node", plugintest.Shared(t, "data/amd/sysfs/mi308x-cpx-with-drm.tar.gz"), "-topo").Prints("GPU-084cafeae17e7696")
		},
		"20 the runtime's numbering": func(t *testing.T) {
			run(t, "gpuagent gpurun --node", plugintest.Shared(t, "data/amd/sysfs/mi210-8gpu-with-drm.tar.gz"), "-topo").Prints("\n0 \t 0 \t 0 \t GPU-1901ead3a2ecd4a6")
			dry(t, oddNode, "").Prints(rocr+" 0 ", "'--membind', '0'")
		},
		"21 nothing else is needed": func(t *testing.T) {
			run(t, oddNode+"PATH=/nowhere gpuagent gpurun -topo").OK().Prints("Topology     numa_balancing: <unknown>   PageSize: [always] madvise never\n\nGPU     Node  Affinity       UUID               Cores\n")
			run(t, oddNode+"PATH=/nowhere gpuagent gpurun /bin/sh -c", show).OK().Is("0 152")
		},
	} {
		t.Run(name, test)
	}
}

func TestGpurunUnderItsOwnName(t *testing.T) {
	skipIfShort(t)
	link := t.TempDir() + "/gpurun"
	must(t, os.Symlink(builds.Binary(t), link))
	run(t, link, "--version").OK().Is("Version: 22.0.0")
	run(t, link).Exits(1).Prints("Error: nothing to bind\nUsage: gpurun")
	for _, mode := range []string{"builtin", "process"} {
		env := "GPUAGENT_NODE=example:mi300a GPUAGENT_PLUGINS__AMD__MODE=" + mode + " " + mpi(1, 2)
		got := run(t, env+link, "-vvv", "-md", "echo", "it's", "--node").OK().Prints("#GPUs  4 numRanks 2 localRank 1 adjRank 1", "  GPU 3: NUMA Node = 3\n")
		if !strings.HasSuffix(got.Stdout, `'--membind', '1', 'echo', "it's", '--node']`+"\nit's --node\n") {
			t.Error(got)
		}
	}
}
