package job

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/plugintest"
	"github.com/gpuagent/gpuagent/sdk/proptest"
)

func envOf(text string) core.Env { return core.ParseEnv(strings.Fields(text)) }

const (
	srunTask = " SLURM_LOCALID=1 SLURM_STEP_TASKS_PER_NODE=2 SLURM_NODEID=0 "
	mpiRank  = " OMPI_COMM_WORLD_LOCAL_RANK=2 OMPI_COMM_WORLD_LOCAL_SIZE=4 "
)

func TestDetect(t *testing.T) {
	for env, want := range map[string]string{
		"":                                    " 0/1",
		mpiRank:                               "Open MPI 2/4",
		"MPI_LOCALRANKID=1 MPI_LOCALNRANKS=3": "Hydra 1/3",
		"MV2_COMM_WORLD_LOCAL_RANK=1 MV2_COMM_WORLD_LOCAL_SIZE=2":                                 "MVAPICH2 1/2",
		"PALS_LOCAL_RANKID=3 PALS_LOCAL_SIZE=4":                                                   "PALS 3/4",
		"PMI_LOCAL_RANK=3 PMI_LOCAL_SIZE=6":                                                       "PALS 3/6",
		"PALS_LOCAL_RANKID=3":                                                                     "PALS 3/0",
		"JSM_NAMESPACE_LOCAL_RANK=5 JSM_NAMESPACE_LOCAL_SIZE=6":                                   "jsrun 5/6",
		"FLUX_TASK_LOCAL_ID=1 FLUX_JOB_SIZE=8 FLUX_JOB_NNODES=2":                                  "Flux 1/4",
		"FLUX_TASK_LOCAL_ID=1 FLUX_JOB_SIZE=7 FLUX_JOB_NNODES=2":                                  "Flux 1/0",
		"SLURM_LOCALID=0 SLURM_NODEID=3 SLURM_STEP_TASKS_PER_NODE=2(x3),1 SLURM_TASKS_PER_NODE=9": "srun 0/1",
		"SLURM_LOCALID=0 SLURM_TASKS_PER_NODE=8":                                                  " 0/1",
		"SLURM_LOCALID=3":                                                                         "srun 3/0",
		srunTask + mpiRank:                                                                        "Open MPI 2/4",
		srunTask + "FLUX_TASK_LOCAL_ID=0":                                                         "Flux 0/0",
		srunTask + "PMI_LOCAL_RANK=1 PMI_LOCAL_SIZE=2":                                            "srun 1/2",
		mpiRank + "LOCAL_RANK=2 LOCAL_WORLD_SIZE=4 TORCHELASTIC_RUN_ID=x":                         "torchrun 2/4",
		mpiRank + "LOCAL_RANK=5 LOCAL_WORLD_SIZE=8":                                               "torchrun 5/8",
		mpiRank + "LOCAL_RANK=2":                                                                  "Open MPI 2/4",
		"LOCAL_RANK=-1":                                                                           " 0/1",

		"OMPI_COMM_WORLD_LOCAL_RANK=x":                               `OMPI_COMM_WORLD_LOCAL_RANK="x": want a whole number`,
		"MPI_LOCALRANKID=0 MPI_LOCALNRANKS=0":                        `MPI_LOCALNRANKS="0": want a whole number from 1`,
		"MPI_LOCALRANKID=4 MPI_LOCALNRANKS=4":                        "MPI_LOCALRANKID=4, but MPI_LOCALNRANKS gives this node only 4 ranks",
		"SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=2(x":              `SLURM_STEP_TASKS_PER_NODE="2(x": want task counts`,
		"SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=2 SLURM_NODEID=1": `SLURM_STEP_TASKS_PER_NODE="2" has no entry`,
	} {
		rank, err := Detect(envOf(env))
		got := fmt.Sprintf("%s %d/%d", rank.Launcher, rank.Index, rank.Size)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %q", env, got, want)
		}
	}
}

func TestSlurmSizeUndoesRunLengths(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		var items []string
		var counts []int
		for range rapid.IntRange(1, 5).Draw(t, "runs") {
			tasks, nodes := rapid.IntRange(1, 64).Draw(t, "tasks"), rapid.IntRange(1, 4).Draw(t, "nodes")
			items = append(items, strings.TrimSuffix(fmt.Sprintf("%d(x%d)", tasks, nodes), "(x1)"))
			for range nodes {
				counts = append(counts, tasks)
			}
		}
		for id, want := range counts {
			if got, err := slurmSize(core.Env{stepTasks: strings.Join(items, ","), "SLURM_NODEID": fmt.Sprint(id)}, stepTasks); got != want {
				t.Fatalf("node %d of %v: got %d and error %v", id, items, got, err)
			}
		}
	})
}

// interleaved has two packages whose CPU numbers alternate, as on many Xeon servers.
func interleaved() *core.Node {
	node := &core.Node{CPUs: core.IDRange(0, 7), Packages: []core.IDSet{core.IDs(0, 2, 4, 6), core.IDs(1, 3, 5, 7)}}
	for c := range 4 {
		node.Cores = append(node.Cores, core.IDs(c, c+4))
	}
	node.NUMA = []core.NUMANode{{ID: 0, CPUs: node.Packages[0]}, {ID: 1, CPUs: node.Packages[1]}}
	return node
}

func TestFindCPUs(t *testing.T) {
	type ancestor struct{ name, cpus, env string }
	shell, mpirun := ancestor{"sh", "2", mpiRank}, ancestor{"mpirun", "0-5", srunTask}
	for _, c := range []struct {
		env       string
		ancestors []ancestor
		want      string
	}{
		{"", []ancestor{mpirun}, "2"},
		{mpiRank + srunTask + "SLURM_CPU_BIND_LIST=0x1", []ancestor{shell, shell, mpirun}, "0-5"},
		{mpiRank, []ancestor{shell}, "2 undivided"},
		{mpiRank, []ancestor{{"slurmstepd", "0-7", ""}}, "2"},
		{mpiRank + "OMPI_MCA_hwloc_base_cpu_set=1-2", []ancestor{mpirun}, "1-2,5"},
		{mpiRank + "OMPI_MCA_hwloc_base_cpu_list=1 OMPI_MCA_hwloc_base_use_hwthreads_as_cpus=1", []ancestor{mpirun}, "4"},
		{srunTask, []ancestor{{"slurmstepd", "0-7", ""}}, "2"},
		{srunTask + "SLURM_CPU_BIND_TYPE=mask_cpu: SLURM_CPU_BIND_LIST=0x3,0x130", nil, "0-1,4-5"},
		{srunTask + "SLURM_CPU_BIND_TYPE=map_cpu: SLURM_CPU_BIND_LIST=3*2,5", nil, "3,5"},
		{srunTask + "SLURM_CPU_BIND_TYPE=map_ldom: SLURM_CPU_BIND_LIST=1", nil, "1,3,5,7"},
		{srunTask + "SLURM_CPU_BIND_LIST=0x3,0xg", nil, `SLURM_CPU_BIND_LIST: "0xg" is not a CPU or a mask`},
	} {
		tree := plugintest.NewTree()
		tree.Write("/proc/self/status", "PPid:\t10\nCpus_allowed_list:\t2\n")
		for i, a := range c.ancestors {
			tree.Write(fmt.Sprint("/proc/", 10+i, "/status"), fmt.Sprintf("Name:\t%s\nPPid:\t%d\nCpus_allowed_list:\t%s\n", a.name, 11+i, a.cpus))
			tree.Write(fmt.Sprint("/proc/", 10+i, "/environ"), strings.Join(strings.Fields(a.env), "\x00"))
		}
		host := plugintest.NewHost(t, tree)
		host.Live = true
		rank, _ := Detect(envOf(c.env))
		found, err := FindCPUs(t.Context(), host, interleaved(), envOf(c.env), rank)
		got := found.Pool.String()
		if err != nil {
			got = err.Error()
		} else if found.Undivided {
			got += " undivided"
		}
		if got != c.want {
			t.Errorf("%s under %v: got %q, want %q", c.env, c.ancestors, got, c.want)
		}
	}
}

func FuzzEnvironment(f *testing.F) {
	f.Add("1", "2(x3),1", "0x3*2,0xc", "gpu:verbose,single:2+nic:none")
	f.Fuzz(func(t *testing.T, id, tasks, masks, binding string) {
		env := core.Env{"SLURM_LOCALID": id, "SLURM_NODEID": id, stepTasks: tasks, bindList: masks, "SLURMD_TRES_BIND": binding, gpusOnNode: id}
		if pool, _ := narrowByOpenMPI(core.IDRange(0, 3), core.Env{"OMPI_MCA_hwloc_base_cpu_set": id}, interleaved()); pool.IsZero() {
			t.Errorf("--cpu-set %q leaves no CPU", id)
		}
		rank, err := Detect(env)
		if err != nil {
			return
		}
		_, _ = SlurmGPUs(env, rank, 1, true)
		if cpus, err := FindCPUs(t.Context(), plugintest.NewHost(t, plugintest.NewTree()), interleaved(), env, rank); err == nil {
			if own, among := cpus.Peers(rank); !cpus.Pool.Contains(own) || among.Size > 0 && among.Index >= among.Size {
				t.Errorf("got %s as %+v from %+v", own, among, cpus)
			}
		}
	})
}
