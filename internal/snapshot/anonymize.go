package snapshot

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Anonymize replaces host names, serial numbers, network addresses and UUIDs.
// Equal ones stay equal, in all snapshots that are made with the same salt.
func (s *Snapshot) Anonymize(salt string) error {
	a := anonymizer{salt: []byte(salt), ids: map[string]string{}, hosts: map[string]string{}}
	a.addHost(s.Host)
	a.collect(s)

	shaped := regexp.MustCompile(`(?i)\b[0-9a-f]{8}([-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}\b` + // a UUID
		`|\b[0-9a-f]{2}([:-][0-9a-f]{2}){5,}\b|\b[0-9a-f]{4}(:[0-9a-f]{4}){3,}\b`) // a MAC address; a GUID or GID
	everywhere := func(text string) string { return replaceWords(shaped.ReplaceAllStringFunc(text, a.scramble), a.ids) }
	// A host may be called node1, as a folder in sysfs is.
	edit := func(where, text string) string {
		if text = everywhere(text); strings.HasPrefix(where, "/sys/") {
			return text
		}
		return replaceWords(text, a.hosts)
	}
	s.Host, s.Anonymized = replaceWords(s.Host, a.hosts), true
	return s.rewrite(edit, func(name string) string {
		if strings.HasPrefix(name, "/proc/") {
			return everywhere(name)
		}
		return edit(name, name)
	})
}

type anonymizer struct {
	salt []byte
	// ids and hosts map words to their replacements.
	ids, hosts map[string]string
}

func (a anonymizer) digest(text string) []byte {
	mac := hmac.New(sha256.New, a.salt)
	mac.Write([]byte(strings.ToLower(text)))
	return mac.Sum(nil)
}

// scramble keeps the shape of a hexadecimal id. All zeros means "none", and stays.
func (a anonymizer) scramble(id string) string {
	bare := strings.NewReplacer("-", "", "_", "", ":", "").Replace(id)
	if strings.Trim(bare, "0") == "" {
		return id
	}
	digits, out := hex.EncodeToString(a.digest(bare)), []byte(id)
	for i, c := range out {
		if !strings.ContainsRune("-_:", rune(c)) {
			out[i], digits = digits[0], digits[1:]+digits[:1]
		}
	}
	return string(out)
}

func (a anonymizer) addHost(name string) {
	if addr, err := netip.ParseAddr(strings.Trim(name, "[]")); err == nil {
		a.addAddress(addr.String())
		return
	}
	if short, domain, _ := strings.Cut(name, "."); short != "" && short != "localhost" && short != "(none)" {
		a.hosts[short] = fmt.Sprintf("host-%x", a.digest(short)[:4])
		if domain != "" {
			a.hosts[name], a.hosts[domain] = a.hosts[short]+".invalid", "invalid"
		}
	}
}

func (a anonymizer) addAddress(text string) {
	addr, err := netip.ParseAddr(text)
	if err != nil || addr.IsLoopback() || addr.IsUnspecified() || strings.HasPrefix(text, "255.") {
		return
	}
	if d := a.digest(addr.String()); addr.Is4() {
		a.ids[text] = fmt.Sprintf("10.%d.%d.%d", d[0], d[1], d[2])
	} else {
		a.ids[text] = fmt.Sprintf("2001:db8::%x:%x", d[0:2], d[2:4])
	}
}

func (a anonymizer) addSerial(serial string) {
	if len(serial) >= 6 && strings.Trim(serial, "0") != "" && !strings.ContainsAny(serial, " \n") {
		a.ids[serial] = fmt.Sprintf("S%X", a.digest(serial)[:6])
	}
}

// addNumber covers a 64-bit id, which the kernel writes in decimal and ROCm in hexadecimal.
func (a anonymizer) addNumber(text string, base int) {
	id, err := strconv.ParseUint(strings.TrimPrefix(text, "0x"), base, 64)
	if err != nil || id < 1<<32 { // a short one could be any other number too
		return
	}
	other := binary.BigEndian.Uint64(a.digest(strconv.FormatUint(id, 10)))
	for _, format := range []string{"%d", "%x", "%016x", "0x%x"} {
		a.ids[fmt.Sprintf(format, id)] = fmt.Sprintf(format, other)
	}
}

// collect finds the identifiers by where they stand. A pattern alone would take 1.13.1.3, a version, for an address.
func (a anonymizer) collect(s *Snapshot) {
	var (
		number  = regexp.MustCompile(`(?m)^(?:unique_id|hive_id) (\d+)`)
		gpuID   = regexp.MustCompile(`GPU-([0-9a-f]{16})\b`)
		serial  = regexp.MustCompile(`(?i)(?:serial ?(?:number)?"?|\bS/?N)[ \t]*[:=][ \t]*"?([\w.-]+)`)
		address = regexp.MustCompile(`(?i)(version:?\s|\bv|firmware:?\s|[\w.-])?\b(\d{1,3}(?:\.\d{1,3}){3}|[0-9a-f]{1,4}(?::[0-9a-f]{0,4}){2,7})\b([.-]\d)?`)
		server  = regexp.MustCompile(`(?m)(?:^| |,|//)([\w.-]+|\[[0-9a-f:]+\])(?:@\w+)?:/|(?:^| )//([\w.-]+)/|(?:host|hostname)=([\w.-]+)|nfs: server ([\w.-]+)`)
	)
	plugins, _ := json.Marshal(s.Plugins)
	texts := map[string]string{"": string(plugins)}
	for key, out := range s.Outputs {
		texts[key] = out.Stdout + "\n" + out.Stderr
	}
	for file, data := range s.Files {
		if isText(data) {
			texts[file] = string(data)
		}
	}
	for where, text := range texts {
		switch base := path.Base(where); {
		case base == "unique_id":
			a.addNumber(strings.TrimSpace(text), 16)
		case strings.HasPrefix(base, "xgmi_") && strings.HasSuffix(base, "_id"):
			a.addNumber(strings.TrimSpace(text), 10)
		case strings.Contains(base, "serial") || slices.Contains([]string{"wwid", "subsysnqn", "hostnqn"}, base):
			a.addSerial(strings.TrimSpace(text))
		}
		each(number, text, func(m []string) { a.addNumber(m[1], 10) })
		each(gpuID, text, func(m []string) { a.addNumber(m[1], 16) })
		each(serial, text, func(m []string) { a.addSerial(m[1]) })
		isMounts := strings.HasPrefix(path.Base(where), "mount")
		if isMounts || where == "/proc/cmdline" || where == "/dev/kmsg" {
			each(server, text, func(m []string) {
				if name := cmp.Or(m[1:]...); isMounts || m[1] == "" || strings.Contains(name, ".") {
					a.addHost(name)
				}
			})
		}
		if isMounts || where == "/proc/cmdline" || where == "/dev/kmsg" || where == "" || path.Base(where) == "address" ||
			strings.HasPrefix(where, "/etc/") || strings.HasPrefix(where, "/var/") {
			each(address, text, func(m []string) {
				if m[1] == "" && m[3] == "" {
					a.addAddress(m[2])
				}
			})
		}
	}
}

func each(pattern *regexp.Regexp, text string, visit func(match []string)) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		visit(match)
	}
}

// replaceWords replaces each word where no letter or digit adjoins it. Of two that fit, the longer wins.
func replaceWords(text string, replacements map[string]string) string {
	words := slices.DeleteFunc(slices.Collect(maps.Keys(replacements)), func(w string) bool { return !strings.Contains(text, w) })
	if len(words) == 0 {
		return text
	}
	slices.SortFunc(words, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	adjoins := func(i int) bool {
		return i >= 0 && i < len(text) && (unicode.IsLetter(rune(text[i])) || unicode.IsDigit(rune(text[i])))
	}
	var out strings.Builder
	for i := 0; i < len(text); {
		w := -1
		if !adjoins(i - 1) {
			w = slices.IndexFunc(words, func(word string) bool { return strings.HasPrefix(text[i:], word) && !adjoins(i+len(word)) })
		}
		if w < 0 {
			out.WriteByte(text[i])
			i++
			continue
		}
		out.WriteString(replacements[words[w]])
		i += len(words[w])
	}
	return out.String()
}
