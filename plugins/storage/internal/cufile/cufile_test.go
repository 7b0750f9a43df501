package cufile

import (
	"encoding/json"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuagent/gpuagent/sdk/proptest"
)

func TestCommentsChangeNothing(t *testing.T) {
	gap := rapid.SampledFrom([]string{"", " ", "\r\n", "// \"a\" /*\n", "/* // \" \n */", "/**/", "//\r"})
	proptest.Check(t, func(t *rapid.T) {
		mount := rapid.StringOf(rapid.RuneFrom([]rune(`/*\" a`))).Draw(t, "mount")
		quoted, _ := json.Marshal(mount)
		var text strings.Builder
		text.WriteString(rapid.SampledFrom([]string{"", "\ufeff"}).Draw(t, "BOM"))
		for _, token := range []string{
			"{", `"denylist"`, ":", "{", `"mounts"`, ":", "[", string(quoted), "]", "}", ",",
			`"fs"`, ":", `{"lustre"`, ":", `{"posix_gds_min_kb"`, ":", "9007199254740993", "}}", "}", "",
		} {
			text.WriteString(gap.Draw(t, "gap") + token)
		}
		c, err := Parse([]byte(text.String()))
		if err != nil || !reflect.DeepEqual(c.Denylist.Mounts, []string{mount}) || c.FS.Lustre.POSIXUpToKiB != 9007199254740993 {
			t.Fatalf("%s gives %+v, %v", text.String(), c, err)
		}
	})
}

func TestFaultsHaveAPlace(t *testing.T) {
	for text, want := range map[string]string{
		"{\n /* open":   "2:2: the comment is never closed",
		"{\"a\": 1,\n}": "2:1: invalid character '}'",
		"":              "1:1: unexpected end",
		`{"properties": {"allow_compat_mode": "true"}}`:       "properties.allow_compat_mode cannot be a string",
		"\xff\xfe{\x00}\x00":                                  "UTF-16",
		"{“a”: 1}":                                            "1:2: U+201C '“' is not JSON",
		"{\"a\":\u00a01}":                                     "1:6: U+00A0 is not JSON",
		`{"NOTE": 1, "properties": {"Use_PCI_P2PDMA": true}}`: `1:28: libcufile may ignore "Use_PCI_P2PDMA": write "use_pci_p2pdma"`,
		strings.Repeat(" ", 2<<20):                            "limit of 1 MiB",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: %v, want %s", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(`{/* a */ "properties": {"allow_compat_mode": true, "x": "//\"" } // b` + "\n}"))
	f.Add([]byte(`{"a": "\`))
	placed := regexp.MustCompile(`^[1-9]\d*:[1-9]\d*: `)
	f.Fuzz(func(t *testing.T, text []byte) {
		if _, err := Parse(text); err != nil && !placed.MatchString(err.Error()) {
			t.Errorf("the error has no place: %v", err)
		}
	})
}
