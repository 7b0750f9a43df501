// Package xid reads the NVIDIA driver's errors from the kernel log, and knows what
// each calls for.
package xid

import (
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/gpuagent/gpuagent/sdk/pci"
)

// Kind is the sort of thing that a message reports.
type Kind int

// The kinds. NVSwitch errors are numbered apart from those of GPUs.
const (
	None Kind = iota
	Xid
	SXid
	OffTheBus
	InitFailed
	DriverLoaded
)

// Event is one message of the driver.
type Event struct {
	Kind Kind
	// PCI is empty where the message names no device. An Xid gives no function, so that is 0.
	PCI  string
	Code int
	// Instance is the MIG instance, as the driver writes it.
	Instance string
	// Process is "NAME (PID 7)" or "PID 7" if the driver names one. It may be a bystander.
	Process string
	Text    string
}

var (
	xidPattern = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(NVRM: Xid|SXid) \((?:PCI:)?([[:xdigit:]:.]+) ?([^)]*)\): (\d{1,9})\b,? ?` +
			`(?:pid=([^,]*), (?:name=(.{0,16}?), )?)?(.*)`)
	})
	addressPattern = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`[[:xdigit:]]{4,8}:[[:xdigit:]]{2}:[[:xdigit:]]{2}(?:\.[0-7])?`)
	})
)

// Parser reads a log's records in order. The zero value is ready to use.
type Parser struct {
	// named is the GPU of a message that is spread over several records.
	named string
}

// Parse classifies the text of one record.
func (p *Parser) Parse(text string) Event {
	if !strings.Contains(text, "NVRM:") && !strings.Contains(text, "SXid") {
		return Event{}
	}
	text = strings.Join(strings.Fields(text), " ")
	if match := xidPattern().FindStringSubmatch(text); match != nil {
		e := Event{Kind: Xid, Instance: match[3], Text: match[7]}
		if match[1] == "SXid" {
			e.Kind = SXid
		}
		e.PCI, _ = pci.ParseAddress(match[2])
		e.Code, _ = strconv.Atoi(match[4])
		if pid := match[5]; pid != "" && !strings.Contains(pid, "unknown") {
			if e.Process = "PID " + pid; match[6] != "" {
				e.Process = match[6] + " (" + e.Process + ")"
			}
		}
		return e
	}
	addr, _ := pci.ParseAddress(addressPattern().FindString(text))
	if strings.Contains(text, "The NVIDIA GPU ") {
		p.named = addr
	}
	switch {
	case strings.Contains(text, "fallen off the bus"):
		if addr == "" {
			addr, p.named = p.named, ""
		}
		return Event{Kind: OffTheBus, PCI: addr}
	case strings.Contains(text, "RmInitAdapter failed"):
		_, codes, _ := strings.Cut(text, "RmInitAdapter")
		return Event{Kind: InitFailed, PCI: addr, Text: "RmInitAdapter" + codes}
	case strings.Contains(text, "NVRM: loading NVIDIA"):
		return Event{Kind: DriverLoaded}
	}
	return Event{}
}
