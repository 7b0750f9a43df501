package slurm

import (
	"fmt"
	"strings"
)

// Prefix starts the reason of every drain of ours, and is how we know one.
const Prefix = "gpuagent:"

// sinfoFormat has the reason last, since it may hold a bar.
const sinfoFormat = "%N|%T|%E"

// Node is a line of sinfo.
type Node struct {
	Name string
	// State is a base state and its flags, such as "drained*".
	State  string
	Reason string
}

// condition is what a state means for a drain.
type condition int

const (
	// other covers reboots, power saving, maintenance, plans and states that we do not know.
	other condition = iota
	inService
	drained
	down
)

func (n Node) condition() condition {
	// Of the flags, only "not responding" and "also completing" leave the base state's meaning as it is.
	switch strings.TrimRight(strings.ToLower(n.State), "*+") {
	case "idle", "allocated", "mixed", "completing", "reserved":
		return inService
	case "drained", "draining":
		return drained
	case "down":
		return down
	}
	return other
}

func (n Node) ours() bool { return strings.HasPrefix(n.Reason, Prefix+" ") }

// blamed returns the check that a reason of ours names.
func (n Node) blamed() string {
	check, _, _ := strings.Cut(strings.TrimPrefix(n.Reason, Prefix+" "), " ")
	return strings.TrimSuffix(check, ":")
}

// ParseNodes reads sinfo's lines. A node that is in several partitions counts once.
func ParseNodes(text string) (map[string]Node, error) {
	nodes := map[string]Node{}
	for line := range strings.Lines(text) {
		fields := strings.SplitN(strings.TrimSpace(line), "|", 3)
		// What is no node's line is the rest of a reason of several lines, and is not ours.
		if len(fields) < 3 || fields[0] == "" || strings.ContainsAny(fields[0]+fields[1], " \t") {
			if len(nodes) == 0 && fields[0] != "" {
				return nil, fmt.Errorf("sinfo printed %.80q, not %s", line, sinfoFormat)
			}
			continue
		}
		if _, seen := nodes[fields[0]]; !seen {
			nodes[fields[0]] = Node{fields[0], fields[1], fields[2]}
		}
	}
	return nodes, nil
}
