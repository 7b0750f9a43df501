package kmsg

import (
	"strconv"
	"strings"
	"time"

	"github.com/gpuagent/gpuagent/core"
)

// parseText reads a line of dmesg or syslog by peeling off its prefixes, which
// tools stack in several orders. It reports false for a line that is not the kernel's.
func parseText(line string) (core.LogRecord, bool) {
	var record core.LogRecord
	rest := cutLevel(strings.TrimSpace(stripColour(line)))
	syslog := cutDate(&rest, &record)
	cutBrackets(&rest, &record)

	first, afterFirst := cutWord(rest)
	second, afterSecond := cutWord(afterFirst)
	switch {
	case first == "kernel:":
		rest = afterFirst
	case second == "kernel:":
		rest = strings.ReplaceAll(afterSecond, "#012", "\n") // rsyslog's escape
	case syslog && second == "kernel": // RFC 5424
		rest = strings.TrimLeft(afterSecond, "- ")
	case syslog && isProgramTag(second) && !strings.HasSuffix(first, ":"):
		return record, false
	}
	cutBrackets(&rest, &record)
	record.Text = clean(rest)
	return record, record.Text != ""
}

// isProgramTag recognises syslog's "sshd[812]:" and "sudo:", but not the device in a
// driver's "amdgpu 0000:03:00.0:".
func isProgramTag(word string) bool { return word != "" && strings.Index(word, ":") == len(word)-1 }

// cutLevel removes "<4>", "<4>1 " and dmesg's "kern  :warn  : ".
func cutLevel(text string) string {
	if number, rest, ok := strings.Cut(text, ">"); ok && len(number) > 1 && number[0] == '<' && isDigits(number[1:]) {
		return strings.TrimPrefix(rest, "1 ")
	}
	if parts := strings.SplitN(text, ":", 3); len(parts) == 3 {
		switch strings.TrimSpace(parts[1]) {
		case "emerg", "alert", "crit", "err", "warn", "notice", "info", "debug":
			if len(parts[0]) <= len("authpriv") {
				return strings.TrimSpace(parts[2])
			}
		}
	}
	return text
}

// cutDate removes an ISO 8601 time, or syslog's "Aug  9 13:32:56". It reports
// whether syslog may have written it.
func cutDate(text *string, record *core.LogRecord) (syslog bool) {
	word, rest := cutWord(*text)
	if len(word) >= len("2006-01-02T15:04:05") && word[4] == '-' && word[10] == 'T' {
		for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05"} {
			if at, err := time.Parse(layout, word); err == nil {
				*text, record.Time = rest, at
				return !strings.Contains(word, ",") // only dmesg writes a comma
			}
		}
	}
	if len(word) == len("Aug") {
		day, rest := cutWord(rest)
		clock, rest := cutWord(rest)
		if _, err := time.Parse("Jan 2 15:04:05", word+" "+day+" "+clock); err == nil {
			*text = rest
			return true
		}
	}
	return false
}

// cutBrackets removes dmesg's time stamps and the caller's id. It leaves brackets
// that belong to the message, such as "[drm]".
func cutBrackets(text *string, record *core.LogRecord) {
	for strings.HasPrefix(*text, "[") {
		inside, rest, ok := strings.Cut((*text)[1:], "]")
		if !ok || !readStamp(inside, record) {
			return
		}
		*text = strings.TrimSpace(rest)
	}
}

func readStamp(stamp string, record *core.LogRecord) bool {
	stamp, _, hasDelta := strings.Cut(stamp, "<") // dmesg -d
	stamp = strings.Join(strings.Fields(stamp), " ")
	if stamp == "" {
		return hasDelta
	}
	if micros, ok := parseUptime(stamp); ok {
		record.UptimeMicros = &micros
		return true
	}
	if _, ok := parseUptime(stamp[1:]); ok && stamp[0] == '+' { // dmesg -H
		return true
	}
	if (stamp[0] == 'T' || stamp[0] == 'C') && isDigits(stamp[1:]) {
		return true
	}
	if at, err := time.Parse("Mon Jan 2 15:04:05 2006", stamp); err == nil {
		record.Time = at
		return true
	}
	_, err := time.Parse("Jan02 15:04", strings.Replace(stamp, " ", "0", strings.Count(stamp, " ")-1))
	return err == nil
}

func parseUptime(text string) (micros int64, ok bool) {
	seconds, fraction, _ := strings.Cut(text, ".")
	if !isDigits(seconds) || !isDigits(fraction) {
		return 0, false
	}
	micros, err := strconv.ParseInt(seconds+(fraction + "00000")[:6], 10, 64)
	return micros, err == nil
}

// stripColour removes the escapes of "dmesg --color=always".
func stripColour(text string) string {
	if !strings.Contains(text, "\x1b[") {
		return text
	}
	parts := strings.Split(text, "\x1b[")
	for i, part := range parts[1:] {
		parts[i+1] = strings.TrimPrefix(strings.TrimLeft(part, "0123456789;"), "m")
	}
	return strings.Join(parts, "")
}

func cutWord(text string) (word, rest string) {
	word, rest, _ = strings.Cut(text, " ")
	return word, strings.TrimLeft(rest, " ")
}

func isDigits(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }
