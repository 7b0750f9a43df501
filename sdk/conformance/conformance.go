// Package conformance tests that a plugin keeps the contract. It backs both
// `gpuagent plugin test` and plugintest.Conform.
package conformance

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/machine"
	"github.com/gpuagent/gpuagent/sdk/nodebuild"
)

// Result is the outcome of one rule.
type Result struct {
	Name string
	Err  error
	// Answer is what the plugin said, as JSON. It must be the same in every mode.
	Answer string
}

// Subject is the plugin under test.
type Subject struct {
	Manifest core.Manifest
	// Plugin implements the interfaces that the manifest's abilities name.
	Plugin any
	// Host makes a host of a machine, with the plugin's own GPUs discovered.
	Host func(core.Machine) core.CommandHost
}

// emptyMachine has no files at all. There a plugin may fail, but not crash or claim anything.
const emptyMachine = "empty"

// Run puts the plugin through every rule that concerns it, on the example nodes and an empty one.
func Run(ctx context.Context, subject Subject) []Result {
	s := suite{Subject: subject}
	s.rule("manifest", func() (any, error) { return nil, checkManifest(s.Manifest) })
	for _, name := range append(nodebuild.ExampleNames(), emptyMachine) {
		tree := machine.NewTree(core.Origin{Kind: core.OriginSnapshot, Name: emptyMachine})
		if name != emptyMachine {
			tree, _ = nodebuild.Example(name) // the name is one of its own
		}
		s.machine, s.host = name, s.Host(tree)
		if s.Manifest.Can(core.IsVendor) {
			s.vendor(ctx, s.Plugin.(core.Vendor))
		}
		if s.Manifest.Can(core.IsLauncher) {
			s.launcher(ctx, s.Plugin.(core.Launcher))
		}
		if s.Manifest.Can(core.IsChecker) {
			s.checker(ctx, s.Plugin.(core.Checker))
		}
	}
	s.machine = ""
	if s.Manifest.Can(core.IsCommand) {
		s.commands(ctx, s.Plugin.(core.Command))
	}
	return s.results
}

type suite struct {
	Subject
	machine string
	host    core.CommandHost
	results []Result
}

func (s *suite) rule(name string, test func() (any, error)) {
	r := Result{Name: name}
	if s.machine != "" {
		r.Name += " on " + s.machine
	}
	defer func() {
		if cause := recover(); cause != nil {
			r.Err = fmt.Errorf("panicked: %v", cause)
		}
		s.results = append(s.results, r)
	}()
	answer, err := test()
	text, _ := json.Marshal(answer)
	r.Answer, r.Err = string(text), err
}

// twice wants the same answer to the same question: ranks rely on that.
func twice[T any](ask func() (T, error)) (T, error) {
	first, err := ask()
	if err != nil {
		return first, err
	}
	second, err := ask()
	a, _ := json.Marshal(first)
	b, _ := json.Marshal(second)
	if err == nil && !bytes.Equal(a, b) {
		err = fmt.Errorf("answers differ from call to call: %.200s, then %.200s", a, b)
	}
	return first, err
}

// crashed tells a plugin's death from an error that it chose to return.
func crashed(err error) bool {
	if err == nil {
		return false
	}
	text := err.Error()
	return strings.Contains(text, "panicked") || strings.Contains(text, "without an answer") || strings.Contains(text, "no answer within")
}

func checkManifest(m core.Manifest) error {
	var faults []error
	fault := func(wrong bool, format string, args ...any) {
		if wrong {
			faults = append(faults, fmt.Errorf(format, args...))
		}
	}
	fault(m.Name == "" || m.Version == "", "it needs a name and a version")
	fault(len(m.Abilities) == 0, "it implements none of the four interfaces")
	fault(m.Can(core.IsChecker) != (len(m.Checks) > 0), "a checker, and only a checker, lists checks")
	fault(m.Can(core.IsCommand) != (len(m.Commands) > 0), "a command plugin, and only that, lists commands")
	for _, c := range m.Checks {
		fault(!strings.HasPrefix(c.Name, m.Name+".") || c.Summary == "", "check %q needs a summary, and a name that starts with %q", c.Name, m.Name+".")
	}
	for _, c := range m.Commands {
		fault(c.Name == "" || c.Summary == "", "command %q needs a name and a summary", c.Name)
	}
	for _, p := range m.Needs.Paths {
		fault(!path.IsAbs(p) || path.Clean(p) != p, "the needed path %q is not absolute and clean", p)
	}
	return errors.Join(faults...)
}
