package gpucheck

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/kmsg"
	"github.com/gpuagent/gpuagent/sdk/pci"
	"github.com/gpuagent/gpuagent/sdk/sysfs"
)

const (
	// maxIncidents bounds a ledger. Past it the mildest incident makes room.
	maxIncidents = 512
	// maxDetailBytes bounds how much of a log line a finding quotes.
	maxDetailBytes = 160
)

// Incident is one kind of event on one device, however often it was logged.
type Incident struct {
	// Finding is the verdict. Its message names the kind: "Xid 79 (fell off the bus)".
	core.Finding
	// Kind tells incidents on one device apart, and names them in a list: "Xid 79".
	Kind string `json:"kind"`
	// Detail is what the log said the first time.
	Detail string `json:"detail,omitempty"`
	// Secondary marks a consequence, which yields to an equally grave cause.
	Secondary bool `json:"secondary,omitempty"`
	// Lasting marks a warning that time does not mend.
	Lasting bool `json:"lasting,omitempty"`
	// Count is 1 unless it is given.
	Count int       `json:"count"`
	Last  time.Time `json:"last"`
}

// Retention says how long a ledger holds incidents. Embed it in a check's settings.
type Retention struct {
	WarnFor *core.Duration `json:"warn_for"`
	FailFor *core.Duration `json:"fail_for"`
}

// RetentionParameters describes [Retention].
func RetentionParameters() []core.Parameter {
	return []core.Parameter{
		{Name: "warn_for", Summary: "how long a warning or a job's own fault stays on show (24h)"},
		{Name: "fail_for", Summary: "how long a failure holds (until a reboot or a clear)"},
	}
}

// Ledger keeps what the kernel log has reported, from one run of a check to the next.
type Ledger struct {
	// Incidents are in the order of their first occurrence.
	Incidents []Incident `json:"incidents,omitempty"`
	// Through is for the check's own use: the time up to which it has taken events
	// from another source.
	Through time.Time `json:"through,omitzero"`

	req   core.CheckRequest
	dated bool
	boot  time.Time // zero if unknown
	at    time.Time // of the record being read
	fresh []Incident
}

// OpenLedger resumes from the request's state. It needs /proc/uptime.
func OpenLedger(ctx context.Context, host core.Host, req core.CheckRequest) (*Ledger, error) {
	l := &Ledger{req: req, dated: host.Origin().Complete(), at: req.Now}
	if len(req.State) > 0 {
		if err := json.Unmarshal(req.State, l); err != nil {
			return nil, fmt.Errorf("read the check's earlier state: %w", err)
		}
	}
	text, _ := sysfs.At(ctx, host, "/proc").Text("uptime")
	text, _, _ = strings.Cut(text, " ")
	if seconds, err := strconv.ParseFloat(text, 64); err == nil {
		l.boot = req.Now.Add(-time.Duration(seconds * float64(time.Second)))
	}
	return l, nil
}

// NodeForLog returns the node for a check of the kernel log, or nil if discovery
// fails or is slow. A sick GPU can cause both, and then its log matters most.
func NodeForLog(ctx context.Context, host core.Host) *core.Node {
	patience := 5 * time.Second
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	node, err := host.Node(ctx)
	if err != nil {
		return nil
	}
	return node
}

// Records yields the text of each new record. What [Ledger.Add] is given meanwhile
// takes that record's time. A kernel banner wipes the ledger, since a saved log
// may span several boots.
func (l *Ledger) Records() iter.Seq[string] {
	return func(yield func(string) bool) {
		defer func() { l.at = l.req.Now }()
		for _, record := range l.req.Log {
			if kmsg.IsBoot(record) {
				l.Incidents, l.fresh = nil, nil
			}
			switch {
			case !l.dated: // a dump does not tell when it was taken
			case !record.Time.IsZero():
				l.at = record.Time
			case record.UptimeMicros != nil && !l.boot.IsZero():
				l.at = l.boot.Add(time.Duration(*record.UptimeMicros) * time.Microsecond)
			}
			// Audit records quote paths, which any user can choose.
			if !strings.HasPrefix(record.Text, "audit:") && !yield(record.Text) {
				return
			}
		}
	}
}

// Add notes an occurrence. Of the verdicts given for one kind the gravest holds.
func (l *Ledger) Add(incident Incident) {
	incident.Count, incident.Last = max(incident.Count, 1), l.at
	if len(incident.Detail) > maxDetailBytes {
		incident.Detail = strings.ToValidUTF8(incident.Detail[:maxDetailBytes], "") + "..."
	}
	l.Incidents, l.fresh = merge(l.Incidents, incident), merge(l.fresh, incident)
}

func merge(list []Incident, incident Incident) []Incident {
	i := slices.IndexFunc(list, func(o Incident) bool { return o.Subject == incident.Subject && o.Kind == incident.Kind })
	if i >= 0 {
		total, last := min(list[i].Count+incident.Count, 1<<30), incident.Last
		switch order := compareGravity(incident, list[i]); {
		case order > 0:
			list[i] = incident
		case order < 0:
			last = list[i].Last // a milder repeat does not prolong the grave one
		}
		list[i].Count, list[i].Last = total, last
		return list
	}
	if list = append(list, incident); len(list) > maxIncidents {
		mildest := slices.Index(list, slices.MinFunc(list, compareGravity))
		list = slices.Delete(list, mildest, mildest+1)
	}
	return list
}

// Has reports whether the ledger holds this kind of incident on the device.
func (l *Ledger) Has(subject, kind string) bool {
	return slices.ContainsFunc(l.Incidents, func(o Incident) bool { return o.Subject == subject && o.Kind == kind })
}

// Mend lowers the incidents that match to status, and says why.
func (l *Ledger) Mend(match func(Incident) bool, status core.Status, why string) {
	for i, incident := range l.Incidents {
		if incident.Status.Severity() > status.Severity() && match(incident) {
			incident.Finding = core.Finding{Status: status, Subject: incident.Subject, Message: incident.Message + ", " + why}
			incident.Lasting, incident.Last = false, l.at
			l.Incidents[i] = incident
		}
	}
}

func compareGravity(a, b Incident) int {
	urgency := func(i Incident) int {
		order := []core.Action{core.ActionRestartJob, core.ActionResetGPU, core.ActionInspect, core.ActionReboot}
		rank := 2 * slices.Index(order, i.Action)
		if i.Secondary {
			rank--
		}
		return rank
	}
	return cmp.Or(cmp.Compare(a.Status.Severity(), b.Status.Severity()), cmp.Compare(urgency(a), urgency(b)))
}

// Result returns a finding for each device with incidents, led by the gravest, or
// else quiet as a pass. If the log could not be read, silence proves nothing.
func (l *Ledger) Result(keep Retention, quiet string) (core.CheckResult, error) {
	l.Incidents = slices.DeleteFunc(l.Incidents, func(i Incident) bool {
		span := cmp.Or(keep.WarnFor, new(core.Duration(24*time.Hour)))
		if i.Status == core.Fail || i.Lasting {
			span = keep.FailFor
		}
		return span != nil && l.req.Now.Sub(i.Last) > time.Duration(*span)
	})
	var result core.CheckResult
	var subjects []string
	for _, incident := range l.Incidents {
		subjects = append(subjects, incident.Subject)
	}
	slices.SortFunc(subjects, pci.Compare)
	for _, subject := range slices.Compact(subjects) {
		finding := l.summarise(subject)
		finding.Fatal = finding.Fatal && keep.FailFor == nil
		result.Findings = append(result.Findings, finding)
	}
	if l.req.LogError != "" {
		result.Findings = append(result.Findings, Finding(core.Unknown, "could not read the kernel log: %s", l.req.LogError))
	} else if len(result.Findings) == 0 {
		result.Findings = append(result.Findings, Finding(core.Pass, "%s", quiet))
	}
	for _, incident := range l.fresh {
		result.Events = append(result.Events, incident.finding())
	}
	var err error
	result.State, err = json.Marshal(l)
	return result, err
}

func (l *Ledger) summarise(subject string) core.Finding {
	own := slices.DeleteFunc(slices.Clone(l.Incidents), func(i Incident) bool { return i.Subject != subject })
	slices.SortStableFunc(own, func(a, b Incident) int { return compareGravity(b, a) })
	finding := own[0].finding()
	var others []string
	for _, other := range own[1:min(len(own), 9)] {
		others = append(others, other.Kind)
	}
	if others != nil {
		finding.Message += "; also " + strings.Join(others, ", ")
	}
	return finding
}

func (i Incident) finding() core.Finding {
	f := i.Finding
	f.Fatal = f.Status == core.Fail
	if i.Count > 1 {
		f.Message += fmt.Sprintf(", %d times", i.Count)
	}
	if i.Detail != "" {
		f.Message += ": " + i.Detail
	}
	return f
}
