//go:build linux

package nvtaskset

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/plugins/nvidia/smctrl"
	"github.com/gpuagent/gpuagent/plugins/nvidia/tpc"
	"github.com/gpuagent/gpuagent/sdk/pci"
	"github.com/gpuagent/gpuagent/sdk/render"
	"github.com/gpuagent/gpuagent/sdk/visible"
)

// target is the GPUs that one process can use. Its one mask covers them all, and
// numbers are checked against the first, CUDA's device 0.
type target struct {
	*command
	// gpus is never empty. A GPU that could not be identified has no address.
	gpus []tpc.GPU
	// doubt says why the first GPU is not identified.
	doubt error
	// mistake is a wrong --gpu.
	mistake error
}

// newTarget finds the GPUs of a process with this environment, which has those in
// open open, if that is known.
func (c *command) newTarget(env core.Env, open []core.GPU) *target {
	t := &target{command: c}
	var gpus []core.GPU
	if c.gpu != "" {
		gpus, t.mistake = c.choose()
	} else {
		gpus, t.doubt = c.visibleTo(env, open)
	}
	if len(gpus) == 0 {
		gpus = []core.GPU{{}}
	}
	for _, gpu := range gpus {
		described := c.settings.Describe(gpu)
		if c.tpcs > 0 {
			described.TPCs = c.tpcs
		}
		t.gpus = append(t.gpus, described)
	}
	return t
}

func (c *command) choose() ([]core.GPU, error) {
	var matches []core.GPU
	addr, addrErr := pci.ParseAddress(c.gpu)
	switch i, err := strconv.Atoi(c.gpu); {
	case err == nil && i >= 0 && i < len(c.gpus):
		matches = c.gpus[i : i+1]
	case addrErr == nil:
		matches = slices.DeleteFunc(slices.Clone(c.gpus), func(g core.GPU) bool { return g.PCI != addr })
	default:
		matches = visible.Matching(c.gpus, c.gpu)
	}
	if len(matches) != 1 {
		return nil, fmt.Errorf("--gpu %s fits %d of the %s here; gpuagent topo lists them",
			c.gpu, len(matches), render.Count(len(c.gpus), "NVIDIA GPU"))
	}
	return matches, nil
}

func (c *command) visibleTo(env core.Env, open []core.GPU) ([]core.GPU, error) {
	if len(open) == 1 {
		return open, nil
	}
	// In a container or a device cgroup, CUDA counts only the GPUs that it could open.
	among := open
	pool := c.vendor.Pool(among, env)
	if len(open) == 0 || len(pool.Warnings) > 0 {
		among, pool = c.gpus, c.vendor.Pool(c.gpus, env)
	}
	if !pool.Limited {
		pool.Devices = visible.Devices(among)
		if env["CUDA_DEVICE_ORDER"] != "PCI_BUS_ID" &&
			slices.ContainsFunc(among, func(g core.GPU) bool { return g.DeviceID != among[0].DeviceID }) {
			return nil, errors.New("the GPUs differ, and only CUDA knows which comes first")
		}
	}
	var gpus []core.GPU
	for _, device := range pool.Devices {
		if device.Name != "" {
			return nil, fmt.Errorf("device %s of CUDA_VISIBLE_DEVICES is not a whole, known GPU", device.Name)
		}
		gpus = append(gpus, among[slices.IndexFunc(among, func(g core.GPU) bool { return g.Index == device.GPU })])
	}
	if len(gpus) == 0 {
		return nil, errors.New("no NVIDIA GPU is visible")
	}
	return gpus, nil
}

// count returns the first GPU's TPCs, asking NVML if no table has them.
func (t *target) count(ctx context.Context) (int, error) {
	first := &t.gpus[0]
	if first.TPCs > 0 || t.mistake != nil {
		return first.TPCs, t.mistake
	}
	if t.doubt != nil {
		return 0, failure(1, "Unable to count the TPCs: %w; give --gpu or --tpcs", t.doubt)
	}
	if err := first.AskNVML(ctx, t.host); err != nil {
		return 0, failure(1, "Unable to count the TPCs of %s: it is in no table, and NVML did not tell (%w); give --tpcs", first, err)
	}
	return first.TPCs, nil
}

func (t *target) gpcs(ctx context.Context) (smctrl.GPCMap, error) {
	if t.mistake != nil {
		return nil, t.mistake
	}
	if t.doubt != nil && len(t.command.gpus) > 0 {
		return nil, failure(1, "Unable to choose a GPC map: %w; give --gpu", t.doubt)
	}
	gpcs, err := t.settings.GPCMap(ctx, t.host, t.gpus[0])
	switch {
	case errors.Is(err, smctrl.ErrNoNvdebug):
		return nil, failure(1, "libsmctrl_get_gpc_info() failed: No such file or directory. "+
			"Is the nvdebug kernel module loaded? A map in plugins.nvidia.settings.gpc_maps serves too.")
	case errors.Is(err, smctrl.ErrIdle):
		return nil, failure(1, "libsmctrl_get_gpc_info() failed: Input/output error. "+
			"Is the GPU powered on, i.e., is there an active context? (%w)", err)
	case err != nil:
		return nil, err
	}
	if t.gpus[0].TPCs = gpcs.All().Len(); len(t.gpus) > 1 {
		t.say("Warning: %d GPUs are visible, and these are the GPCs of %s alone; --gpu chooses one.", len(t.gpus), t.gpus[0])
	}
	return gpcs, nil
}

// mask turns a SPEC into TPCs, and makes sure that the GPUs would obey it.
func (t *target) mask(ctx context.Context, spec string) (core.IDSet, error) {
	mask, err := t.parseSpec(ctx, spec)
	if err != nil {
		return mask, err
	}
	count, err := t.count(ctx)
	if err != nil {
		return mask, err
	}
	for _, gpu := range t.gpus {
		if gpu.DeviceID == t.gpus[0].DeviceID {
			gpu.TPCs = count
		}
		if gpu.TPCs > 0 && !mask.Overlaps(gpu.Usable()) {
			return mask, failure(1, "The mask enables none of the %d usable TPCs of %s: Invalid argument", gpu.Usable().Len(), gpu)
		}
		if err := gpu.Obeys(mask); err != nil {
			return mask, t.overridable(err)
		}
	}
	if t.gpus[0].PCI == "" {
		// It may be any of the node's.
		for _, gpu := range t.command.gpus {
			if err := t.settings.Describe(gpu).Obeys(mask); err != nil {
				return mask, t.overridable(err)
			}
		}
	}
	return mask, nil
}

func (t *target) parseSpec(ctx context.Context, spec string) (core.IDSet, error) {
	switch t.unit {
	case tpcList:
		count, err := t.count(ctx)
		if err != nil {
			return core.IDSet{}, err
		}
		return parseList(spec, count, tpcList)
	case gpcList:
		gpcs, err := t.gpcs(ctx)
		if err != nil {
			return core.IDSet{}, err
		}
		ids, err := parseList(spec, len(gpcs), gpcList)
		return gpcs.TPCs(ids), err
	}
	mask, err := smctrl.ParseHex(spec)
	if char, ok := errors.AsType[smctrl.CharError](err); ok {
		return mask, misuse("Invalid character %q in mask argument.", string(char))
	} else if err != nil {
		return mask, misuse("%s.", strerror(err))
	}
	return mask, nil
}

func parseList(spec string, limit int, u unit) (core.IDSet, error) {
	ids, err := smctrl.ParseList(spec, min(limit, smctrl.MaxTPCs))
	if word, ok := errors.AsType[smctrl.IDError](err); ok {
		text := string(word)
		if text == "" || strings.Trim(text, "0123456789") != "" {
			text = strconv.Quote(text)
		}
		return ids, failure(1, "%s is not a valid %s ID: Invalid argument", text, u)
	} else if err != nil {
		// The original's words for a range that it refused too; the others it misread.
		if item, _ := errors.AsType[smctrl.RangeError](err); item[0] == '-' || strings.Count(string(item), "-") > 1 ||
			strings.Contains(string(item), ":") {
			return ids, failure(1, "Malformed %s range %q: Invalid argument", u, string(item))
		}
		return ids, failure(1, "Malformed %s range: Invalid argument", u)
	}
	return ids, nil
}

// printGPCMap prints a config file that makes nvdebug unnecessary for this GPU.
func (c *command) printGPCMap(ctx context.Context) error {
	t := c.newTarget(c.Env, nil)
	gpcs, err := t.gpcs(ctx)
	if err != nil {
		return err
	}
	gpu := t.gpus[0]
	if c.json {
		return render.JSON(c.Stdout, struct {
			Schema int           `json:"schema"`
			PCI    string        `json:"pci,omitempty"`
			UUID   string        `json:"uuid,omitempty"`
			GPCs   smctrl.GPCMap `json:"gpcs"`
		}{core.Schema, gpu.PCI, gpu.UUID, gpcs})
	}
	if gpu.UUID == "" {
		return fmt.Errorf("maps are kept by UUID, and that of %s is not known; --json prints the map alone", gpu)
	}
	text := fmt.Appendf(nil, "plugins:\n  nvidia:\n    settings:\n      gpc_maps:\n        %s:\n", gpu.UUID)
	for i, tpcs := range gpcs {
		text = fmt.Appendf(text, "          - %q # GPC %d\n", tpcs, i)
	}
	_, err = c.Stdout.Write(text)
	return err
}
