// Package kmsg reads the kernel log in the forms in which people come by it: raw
// /dev/kmsg records, dmesg's output with any of its time formats, and syslog or
// journalctl lines.
package kmsg

import (
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gpuagent/gpuagent/core"
)

// MaxTextBytes bounds a record's text; the rest is cut. The kernel's own limit is
// a quarter of it.
const MaxTextBytes = 8 << 10

// Parse returns the kernel's messages in data, whose lines may be of mixed forms.
// It cannot fail: a line of no known form is a message without a time. Lines that
// syslog attributes to other programs are left out.
//
// Raw records keep their sequence numbers, and any other is numbered after the one
// before it, from 1. A wall-clock time without a zone is taken as UTC, and one
// without a year is dropped. A message of several lines stays one record where the
// form keeps it so.
func Parse(data []byte) []core.LogRecord {
	var records []core.LogRecord
	var sequence uint64
	afterRaw := false
	for line := range strings.FieldsFuncSeq(decode(data), func(r rune) bool { return r == '\n' || r == '\r' || r == 0 }) {
		if afterRaw && line[0] == ' ' && isDictionary(line[1:]) {
			continue
		}
		record, ok := ParseRaw(line)
		if afterRaw = ok; !ok {
			if record, ok = parseText(line); !ok {
				continue
			}
			record.Sequence = sequence + 1
		}
		sequence = record.Sequence
		records = append(records, record)
	}
	return records
}

// ParseRaw reads what one read of /dev/kmsg returns:
// "priority,sequence,microseconds,flags;text", and perhaps dictionary lines.
func ParseRaw(text string) (core.LogRecord, bool) {
	text, _, _ = strings.Cut(text, "\n")
	header, message, ok := strings.Cut(text, ";")
	var numbers [3]uint64
	for i := 0; ok && i < len(numbers); i++ {
		var field string
		var err error
		field, header, _ = strings.Cut(header, ",")
		numbers[i], err = strconv.ParseUint(field, 10, 63)
		ok = err == nil
	}
	if !ok {
		return core.LogRecord{}, false
	}
	return core.LogRecord{Sequence: numbers[1], UptimeMicros: new(int64(numbers[2])), Text: clean(unescape(message))}, true
}

// IsBoot reports whether a record is the kernel's banner. In a syslog file, what
// comes before it belongs to an earlier boot.
func IsBoot(record core.LogRecord) bool { return strings.HasPrefix(record.Text, "Linux version ") }

// isDictionary recognises the "KEY=value" lines that follow a raw record.
func isDictionary(line string) bool {
	key, _, ok := strings.Cut(line, "=")
	return ok && key != "" && strings.Trim(key, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") == ""
}

// unescape undoes the \xNN that /dev/kmsg writes for unprintable bytes.
func unescape(text string) string {
	if !strings.Contains(text, `\x`) {
		return text
	}
	out := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		char := text[i]
		if strings.HasPrefix(text[i:], `\x`) && i+4 <= len(text) {
			if code, err := strconv.ParseUint(text[i+2:i+4], 16, 8); err == nil {
				char, i = byte(code), i+3
			}
		}
		out = append(out, char)
	}
	return string(out)
}

// clean makes text fit for JSON, and copies it so that it does not pin the whole log.
func clean(text string) string {
	text = strings.ToValidUTF8(text[:min(len(text), MaxTextBytes)], "?")
	return strings.Clone(strings.TrimSpace(text))
}

// decode returns data as UTF-8 without a byte-order mark. A log that came by way of
// Windows may be UTF-16.
func decode(data []byte) string {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // it replaces what is damaged
	return string(text)
}
