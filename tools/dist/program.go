package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
)

// program is the path of a gpuagent that runs on this machine.
type program string

// output runs it with no config and only its built-in plugins.
func (p program) output(args ...string) (string, error) {
	cmd := exec.Command(string(p), append([]string{"--config=/dev/null"}, args...)...)
	cmd.Env, cmd.Stderr = []string{"GPUAGENT_PLUGIN_DIRS=[]"}, os.Stderr
	if args[0] == "__complete" {
		cmd.Stderr = nil // cobra's note to the shell
	}
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("gpuagent %q: %w", args, err)
	}
	return string(out), nil
}

func (p program) version() (string, error) {
	line, err := p.output("version")
	if err != nil {
		return "", err
	}
	match := regexp.MustCompile(`^gpuagent (\S+) `).FindStringSubmatch(line)
	if match == nil {
		return "", fmt.Errorf("no version in %q", line)
	}
	return match[1], nil
}

// linkNames returns the names under which it is a drop-in.
func (p program) linkNames() (names []string, err error) {
	text, err := p.output("plugin", "list", "--json")
	if err != nil {
		return nil, err
	}
	var list struct {
		Plugins []struct {
			LinkNames []string `json:"link_names"`
		}
	}
	if err := json.Unmarshal([]byte(text), &list); err != nil {
		return nil, fmt.Errorf("read the list of plugins: %w", err)
	}
	for _, plugin := range list.Plugins {
		names = append(names, plugin.LinkNames...)
	}
	return names, nil
}
