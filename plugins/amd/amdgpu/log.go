package amdgpu

import (
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/gpuagent/gpuagent/sdk/pci"
)

// LogClass is the meaning of one of the driver's messages.
type LogClass string

// The classes. A message of no consequence has the empty one.
const (
	FatalECC            LogClass = "fatal-ecc"
	UncorrectableECC    LogClass = "ecc-uncorrectable"
	CorrectableECC      LogClass = "ecc-correctable"
	ErrorRecord         LogClass = "hardware-error-record"
	TooManyBadPages     LogClass = "too-many-bad-pages"
	CriticalTemperature LogClass = "critical-temperature"
	LostFromBus         LogClass = "lost-from-bus"
	RingTimeout         LogClass = "ring-timeout"
	RingResetFailed     LogClass = "ring-reset-failed"
	RingResetOK         LogClass = "ring-reset-ok"
	SchedulerHang       LogClass = "scheduler-hang"
	ResetBegin          LogClass = "reset-begin"
	ResetResuming       LogClass = "reset-resuming" // not yet a success
	ResetFailed         LogClass = "reset-failed"
	ResetOK             LogClass = "reset-ok"
	VRAMLost            LogClass = "vram-lost"
	PageFault           LogClass = "application-page-fault"
	Oversubscribed      LogClass = "oversubscribed"
)

// LogEvent is one message of the kernel log, classified.
type LogEvent struct {
	Class LogClass
	// PCI is empty where the message names no card.
	PCI string
	// Text is the message without the driver's prefixes.
	Text string
	// Ring is set for the classes about a ring, Count for those about a number of errors.
	Ring  string
	Count int
}

type logRule struct {
	class   LogClass
	pattern *regexp.Regexp
}

// logRules are tried in order. A group is the ring or the count.
var logRules = sync.OnceValue(func() []logRule {
	rule := func(class LogClass, pattern string) logRule { return logRule{class, regexp.MustCompile(pattern)} }
	return []logRule{
		rule("", `\b0 (?:new )?(?:un)?correctable hardware errors`),
		rule(UncorrectableECC, `(\d+) (?:new )?uncorrectable hardware errors`),
		rule(FatalECC, `uncorrectable hardware error`),
		// MI300 logs each corrected error twice: as new, and in a total.
		rule("", `correctable hardware errors detected in total`),
		rule(CorrectableECC, `(\d+) (?:new )?correctable hardware errors`),
		rule(ErrorRecord, `Accelerator Check Architecture events logged`),
		rule(TooManyBadPages, `RAS records:\s*\d+ exceed threshold`),
		rule(CriticalTemperature, `GPU HW CTF|HW Critical Temperature Fault`),
		rule(LostFromBus, `device lost from bus`),
		rule(RingResetOK, `ring (\S+) timeout, but soft recovered`),
		rule(RingTimeout, `\bring (\S+) timeout`),
		rule(RingResetFailed, `Ring (\S+) reset fail`),
		rule(RingResetOK, `Ring (\S+) reset succe`),
		rule(SchedulerHang, `MES(?:\(\d+\))? failed to respond|qcm fence wait loop timeout|cp might be in an unrecoverable state`),
		rule(ResetBegin, `GPU reset begin`),
		rule(ResetResuming, `GPU reset succeeded, trying to resume`),
		rule(ResetFailed, `GPU reset\(\d+\) failed`),
		rule(ResetOK, `GPU reset\(\d+\) succeeded`),
		rule(VRAMLost, `VRAM is lost`),
		rule(PageFault, `page fault \(src_id:`),
		rule(Oversubscribed, `Runlist is getting oversubscribed`),
	}
})

// ParseLog classifies the text of a kernel-log record.
func ParseLog(text string) LogEvent {
	var e LogEvent
	// Other drivers have rings and resets too.
	if !strings.Contains(text, "amdgpu") && !strings.Contains(text, "kfd") && !strings.Contains(text, "[drm] VRAM is lost") {
		return e
	}
	if _, rest, ok := strings.Cut(text, "amdgpu "); ok {
		word, message, _ := strings.Cut(rest, ": ")
		if addr, err := pci.ParseAddress(word); err == nil {
			e.PCI, text = addr, message
		}
	}
	e.Text = strings.TrimSpace(strings.TrimPrefix(text, "amdgpu: "))
	if strings.HasPrefix(e.Text, "Process ") || strings.HasPrefix(e.Text, "in process ") {
		return e // names a process, in words that its owner chose
	}
	for _, rule := range logRules() {
		match := rule.pattern.FindStringSubmatch(e.Text)
		if match == nil {
			continue
		}
		switch e.Class = rule.class; e.Class {
		case UncorrectableECC, CorrectableECC:
			count, _ := strconv.ParseUint(match[1], 10, 30) // the largest, if out of range
			e.Count = int(count)
		case RingTimeout, RingResetFailed, RingResetOK:
			e.Ring = match[1]
		}
		break
	}
	return e
}
