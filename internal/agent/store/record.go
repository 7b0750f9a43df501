package store

import (
	"encoding/json"
	"time"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/internal/agent/verdict"
)

// Record is what the agent remembers of one check.
type Record struct {
	// Boot names the boot to which Position and State belong.
	Boot string `json:"boot"`
	// Position is the sequence number of the first kernel-log record that the check has not seen.
	Position uint64          `json:"position,omitempty"`
	State    json.RawMessage `json:"state,omitempty"`
	Tracks   verdict.Tracks  `json:"tracks,omitempty"`
}

// Kind says where an event comes from.
type Kind string

// The kinds of event.
const (
	// Reported is what a check found in the kernel log or heard from a driver.
	Reported Kind = "reported"
	// Changed is a subject's move to another status.
	Changed Kind = "changed"
	// Cleared is an administrator's clear. The finding is the one that was cleared.
	Cleared Kind = "cleared"
	// Notice is the agent's own, such as a gap in the kernel log.
	Notice Kind = "notice"
)

// Event is one entry of the history.
type Event struct {
	// ID rises by one from event to event. It is absent while the event could not be saved.
	ID   uint64    `json:"id,omitempty"`
	Time time.Time `json:"time"`
	Kind Kind      `json:"kind"`
	core.Finding
	Hold     verdict.Hold `json:"hold,omitempty"`
	Previous core.Status  `json:"previous,omitempty"`
	// By is the user who cleared.
	By string `json:"by,omitempty"`
}

// Text is the event's message, with its circumstances.
func (e Event) Text() string {
	text := verdict.Verdict{Finding: e.Finding, Hold: e.Hold}.Explained().Message
	if e.By != "" {
		text = "by " + e.By + ": " + text
	}
	return text
}

// Query selects events, which are always returned oldest first.
type Query struct {
	// After asks for the first events with a higher id. Without it, the latest are returned.
	After *uint64
	Limit int
}
