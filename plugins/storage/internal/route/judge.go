package route

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/plugins/storage/internal/system"
)

// The vendors whose rules are known.
const (
	NVIDIA = "nvidia"
	AMD    = "amd"
)

// Path is the verdict on one path. Its JSON form is public.
type Path struct {
	Path       string        `json:"path"`
	Status     core.Status   `json:"status"`
	Mount      string        `json:"mount,omitempty"`
	FileSystem string        `json:"filesystem,omitempty"`
	Source     string        `json:"source,omitempty"`
	Device     *system.Block `json:"device,omitempty"`
	GPUs       []Answer      `json:"gpus"`
	// Blockers holds, on a node without GPUs, what the storage alone shows.
	Blockers []Blocker `json:"blockers,omitempty"`
}

// Follow traces the paths side by side, so that dead mounts share one wait.
func Follow(sys *system.System, paths []string, open bool) []*system.Target {
	targets := make([]*system.Target, len(paths))
	var all sync.WaitGroup
	for i, path := range paths {
		all.Go(func() { targets[i] = sys.Follow(path, open) })
	}
	all.Wait()
	return targets
}

// Judge applies the rules to a path, for each GPU of the node.
func Judge(sys *system.System, node *core.Node, t *system.Target) Path {
	p := Path{
		Path: t.Path, Status: core.Pass, GPUs: []Answer{},
		Mount: t.Mount.Point, FileSystem: t.Mount.Type, Source: t.Mount.Source, Device: t.Block,
	}
	ofCard := map[string]Answer{}
	for _, gpu := range node.GPUs {
		a, judged := ofCard[gpu.PCI]
		if !judged {
			j := &judge{sys: sys, node: node, target: t, gpu: gpu}
			j.storage()
			j.platform()
			a = decide(j.direct, j.blockers)
			ofCard[gpu.PCI] = a
		}
		a.Index, a.PCI, a.Partition = gpu.Index, gpu.PCI, gpu.Partition
		p.GPUs, p.Status = append(p.GPUs, a), core.Worse(p.Status, a.Status)
	}
	if len(p.GPUs) > 0 {
		return p
	}
	p.Status = core.Unknown
	for _, vendor := range []string{NVIDIA, AMD} {
		j := &judge{sys: sys, node: node, target: t, gpu: core.GPU{Vendor: vendor}}
		j.storage()
		for _, b := range j.blockers {
			b.Vendor = vendor
			p.Blockers = append(p.Blockers, b)
		}
	}
	return p
}

// judge gathers the blockers between one GPU and one path.
type judge struct {
	sys    *system.System
	node   *core.Node
	target *system.Target
	gpu    core.GPU

	// direct lists the routes that this kind of storage can have, from the best.
	direct []Route
	// hooks are those that the nvfs route needs.
	hooks []system.Hook
	// overRDMA says that the data comes through a NIC.
	overRDMA bool
	blockers []Blocker
}

// reason is the text of a blocker. It never names the GPU, so that GPUs with
// the same trouble have the same blocker.
type reason struct{ id, message, evidence, fix string }

// add records a blocker of some routes; of all direct ones if none is named.
func (j *judge) add(effect Effect, r reason, routes ...Route) {
	if len(routes) == 0 {
		routes = j.direct
	}
	j.blockers = append(j.blockers, Blocker{
		ID: r.id, Effect: effect, Routes: routes, Message: r.message, Evidence: r.evidence, Fix: r.fix,
	})
}

// cannotTell records a condition that err kept from being checked.
func (j *judge) cannotTell(id, question string, err error, routes ...Route) {
	j.add(MayClose, j.unchecked(id, question, err), routes...)
}

func (j *judge) unchecked(id, question string, err error) reason {
	fix := "run as root, outside any container"
	switch {
	case errors.Is(err, system.ErrNoAnswer):
		fix = "find out why it hangs, or allow more time with --timeout"
	case !j.sys.Complete():
		fix = "run on the node itself"
	}
	return reason{id, "cannot tell " + question, err.Error(), fix}
}

// storage applies the rules for the file, its file system and its devices.
func (j *judge) storage() {
	t := j.target
	j.direct = j.candidates()
	every := append(slices.Clone(j.direct), Compat)
	if j.gpu.Vendor != NVIDIA && j.gpu.Vendor != AMD {
		j.add(MayClose, reason{"gpu.vendor", "the direct storage rules of this GPU's maker are not known",
			"the vendor is " + j.gpu.Vendor, "see the vendor's documentation"}, every...)
		return
	}
	if t.Err != nil {
		r := j.unchecked("path.unreachable", "where the path leads", t.Err)
		if errors.Is(t.Err, system.ErrNoAnswer) {
			r.id, r.message = "path.no-answer", "the path's mount does not answer"
		} else if j.sys.Complete() {
			r.fix = "check that the path exists, is mounted and may be entered"
		}
		j.add(MayClose, r, every...)
		return
	}
	j.file()
	if t.Kind != core.KindBlock {
		j.fileSystem()
	}
	if t.BlockErr != nil {
		j.cannotTell("device.unknown", "which devices hold the file system", t.BlockErr)
	}
	j.devices()
}

// candidates returns the direct routes that the storage could have at best.
func (j *judge) candidates() []Route {
	switch fsType := j.target.Mount.Type; {
	case j.gpu.Vendor != NVIDIA, fsType == "virtiofs":
		return []Route{P2PDMA}
	case fsType == "wekafs", fsType == "gpfs":
		return []Route{RDMA}
	case system.IsNetwork(fsType):
		return []Route{NVFS}
	}
	return []Route{P2PDMA, NVFS}
}

// platform applies the rules for the GPU, its drivers and the way in between.
func (j *judge) platform() {
	if j.target.Err != nil {
		return
	}
	switch j.gpu.Vendor {
	case NVIDIA:
		j.nvidia()
	case AMD:
		j.amd()
	default:
		return
	}
	j.topology()
}

// list names a few things, and counts the rest.
func list(names []string) string {
	const shown = 4
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
