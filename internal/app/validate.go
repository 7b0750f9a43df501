package app

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/core/config"
	"github.com/gpuagent/gpuagent/core/router"
	"github.com/gpuagent/gpuagent/internal/placement"
	"github.com/gpuagent/gpuagent/sdk/machine"
)

// Validate returns every fault of the config, those too that show only once
// the plugins have described themselves.
func (a *App) Validate(ctx context.Context) []error {
	var faults []error
	add := func(err error) {
		if err != nil && !slices.ContainsFunc(faults, func(e error) bool { return e.Error() == err.Error() }) {
			faults = append(faults, err)
		}
	}
	for _, p := range a.Config.Problems {
		add(p)
	}
	if _, err := placement.ParseReservation(a.Config.Run.Reserve); err != nil {
		add(a.problem(err, "run", "reserve"))
	}
	for _, status := range a.PluginStatuses(ctx) {
		add(status.Err)
	}
	for _, route := range config.AllRoutes() {
		handles, err := a.Router.Candidates(route)
		add(err)
		for _, h := range handles {
			_, _, err := a.Router.Serves(ctx, route, h)
			if _, misrouted := errors.AsType[*config.Problem](err); misrouted {
				add(err)
			}
		}
	}
	checks, err := a.Router.Checks(ctx, nil)
	add(err)
	for _, check := range checks {
		add(a.tryOut(ctx, check))
	}
	return faults
}

func (a *App) problem(err error, key ...string) error {
	return &config.Problem{Source: a.Config.SourceOf(key...), Key: key, Err: err}
}

// tryOut tests a check's expected values and its plugin's settings. Only the
// plugin knows their types, so it is asked to check a machine that has nothing.
func (a *App) tryOut(ctx context.Context, check router.Check) error {
	var expect map[string]json.RawMessage
	if check.Broken != nil || len(check.Config.Expect)+len(check.Plugin.Config.Settings) == 0 {
		return nil
	}
	_ = json.Unmarshal(check.Config.Expect, &expect) // the config made it from a map
	for _, key := range slices.Sorted(maps.Keys(expect)) {
		if !slices.ContainsFunc(check.Expects, func(p core.Parameter) bool { return strings.EqualFold(p.Name, key) }) {
			return a.problem(fmt.Errorf("unknown key: `gpuagent check --list %s` shows those it takes", check.Name), "checks", check.Name, "expect", key)
		}
	}
	origin := core.Origin{Kind: core.OriginSnapshot, Name: "empty"}
	empty := machine.WithNode(machine.NewTree(origin), func(context.Context) (*core.Node, error) { return &core.Node{Origin: origin}, nil })
	_, err := check.Run(ctx, empty, core.CheckRequest{Now: time.Now()})
	if !errors.Is(err, core.ErrSettings) {
		return nil
	}
	if len(expect) > 0 {
		return a.problem(err, "checks", check.Name, "expect")
	}
	return a.problem(err, "plugins", check.Plugin.Name, "settings")
}

// PluginStatus is a row of `plugin list`.
type PluginStatus struct {
	Name      string         `json:"name"`
	Mode      config.Mode    `json:"mode,omitempty"`
	Path      string         `json:"path,omitempty"`
	Enabled   bool           `json:"enabled"`
	Version   string         `json:"version,omitempty"`
	Summary   string         `json:"summary,omitempty"`
	Abilities []core.Ability `json:"abilities"`
	Routes    []config.Route `json:"routes"`
	Commands  []string       `json:"commands,omitempty"`
	LinkNames []string       `json:"link_names,omitempty"`
	Needs     core.Needs     `json:"needs,omitzero"`
	// Error is Err's text: why the plugin did not load.
	Error string `json:"error,omitempty"`
	Err   error  `json:"-"`
}

// PluginStatuses loads every enabled plugin, and describes all.
func (a *App) PluginStatuses(ctx context.Context) []PluginStatus {
	handles := a.Plugins.All()
	statuses := make([]PluginStatus, len(handles))
	var all sync.WaitGroup
	for i, h := range handles {
		s := &statuses[i]
		*s = PluginStatus{Name: h.Name, Mode: h.Mode, Path: h.Path, Abilities: []core.Ability{}, Routes: []config.Route{}}
		if s.Enabled = !config.Disabled(h.Config.Enabled); !s.Enabled {
			continue
		}
		all.Go(func() {
			m, err := h.Manifest(ctx)
			if err != nil {
				s.Err, s.Error = err, err.Error()
				return
			}
			s.Version, s.Summary, s.Needs, s.Abilities = m.Version, m.Summary, m.Needs, append(s.Abilities, m.Abilities...)
			for _, command := range m.Commands {
				s.Commands, s.LinkNames = append(s.Commands, command.Name), append(s.LinkNames, command.LinkNames...)
			}
			for _, route := range config.AllRoutes() {
				if on, _ := a.Router.Candidates(route); slices.Contains(on, h) && m.Can(router.Ability(route)) {
					s.Routes = append(s.Routes, route)
				}
			}
		})
	}
	all.Wait()
	return statuses
}
