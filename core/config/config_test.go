package config

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/gpuagent/gpuagent/core"
)

func write(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	for _, err := range []error{os.Chmod(dir, 0o755), os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	return path
}

func tempDir(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.Chmod(filepath.Dir(dir), 0o700); err != nil {
		t.Fatal(err)
	}
	return dir
}

func load(t *testing.T, text string) (*Config, error) {
	t.Helper()
	return Load(Sources{File: write(t, tempDir(t), "c.yaml", text)})
}

func TestLaterSourcesWin(t *testing.T) {
	etc, home := tempDir(t), tempDir(t)
	main := write(t, etc, "config.yaml", "plugin_dirs: [/a]\nlog: {level: info}\nrun: {reserve: 0, memory: bind, smt: off}\nplugins: {x: {settings: {a: 1, b: 1}}}")
	write(t, etc, "conf.d/10-first.yaml", "run: {memory: local, openmp: yes}\nchecks: {x.y: {severity: warn}}")
	second := write(t, etc, "conf.d/20-second.yml", "run: {memory: none}\nplugins: {x: {timeout: 2s, settings: {b: [2]}}}")
	write(t, etc, "conf.d/20-second.yaml.rpmsave", "not: [yaml")
	user := write(t, home, ".config/gpuagent/config.yaml", "run: {openmp: no, cores_per_rank: 2}")
	cfg, err := Load(Sources{SystemDir: etc, Flags: map[string]string{"log.level": "debug"}, Env: core.Env{
		"HOME": home, "GPUAGENT_RUN__CORES_PER_RANK": "4", "GPUAGENT_LOG__LEVEL": "error", "GPUAGENT_NODE": "not a setting",
		"GPUAGENT_PLUGINS__X__SERVES": "discover, launch", "GPUAGENT_PLUGINS__X__SETTINGS__C": "3",
	}})
	if err != nil || len(cfg.Problems) > 0 {
		t.Fatal(err, cfg.Problems)
	}
	want := Run{Reserve: "0", Memory: core.MemoryNone, CoresPerRank: 4, SlurmManagesGPUs: true}
	if cfg.Run != want || cfg.Log.Level != "debug" || !slices.Equal(cfg.PluginDirs, []string{"/a"}) || cfg.Checks["x.y"].Severity != core.Warn {
		t.Errorf("got %+v", cfg)
	}
	if x := cfg.Plugins["x"]; string(x.Settings) != `{"a":1,"b":[2],"c":3}` || time.Duration(x.Timeout) != 2*time.Second || len(x.Serves) != 2 {
		t.Errorf("got the plugin %+v with settings %s", x, x.Settings)
	}
	sources := map[string]string{}
	for _, v := range cfg.Values() {
		sources[v.Key] = v.Source
	}
	for key, want := range map[string]string{
		"run.smt": main, "run.memory": second, "run.openmp": user, "run.cores_per_rank": "$GPUAGENT_RUN__CORES_PER_RANK",
		"log.level": "flag", "run.strict": "default", "plugins.x.settings.a": main,
	} {
		if sources[key] != want {
			t.Errorf("%s comes from %q, want %q", key, sources[key], want)
		}
	}
}

func TestProblemsNameFileAndKey(t *testing.T) {
	for text, want := range map[string]string{
		"plugins: {x: {timeout: 30}}":         "plugins.x.timeout: 30 has no unit: write 30s",
		"plugins: {x: {timeout: 0}}":          "plugins.x.timeout: want a time above 0",
		"checks: {a.b: {timeout: soon}}":      `checks.a.b.timeout: "soon" is not a duration`,
		"run: {stric: true}":                  `run.stric: unknown key; did you mean "strict"?`,
		"plugins.amd.mode: process":           "plugins.amd.mode: unknown key",
		"routes: {lunch: [amd]}":              `routes.lunch: unknown key; did you mean "launch"?`,
		"run: {strict: maybe}":                `run.strict: "maybe": want true or false`,
		"run: {cores_per_rank: 1.5}":          `run.cores_per_rank: "1.5": want a whole number`,
		"run: {memory: near}":                 `run.memory: "near": want one of preferred, bind`,
		"run: {smt: on, SMT: off}":            "run.smt: set twice",
		"run: [a]":                            "run: want keys and values",
		"plugin_dirs: [plugins]":              `plugin_dirs: "plugins": want an absolute path`,
		"plugins: {x: {sha256: abc}}":         "plugins.x.sha256: want the 64 hexadecimal digits",
		"plugins: {x: {helpers: [ls -l]}}":    "plugins.x.helpers: want each command as a list",
		"plugins: {x: {settings: {a: .nan}}}": "plugins.x.settings: holds a number that is not finite",
		"plugins: {x: {settings: " + strings.Repeat("{a: ", 40) + "1" + strings.Repeat("}", 42): "plugins.x.settings: nested past the limit",
	} {
		cfg, err := load(t, text)
		if err != nil || len(cfg.Problems) != 1 || !strings.Contains(cfg.Problems[0].Error(), "c.yaml: "+want) {
			t.Errorf("%.50s: got %v and error %v, want %q", text, cfg, err, want)
		}
	}
}

func TestFilesThatCannotBeRead(t *testing.T) {
	for text, want := range map[string]string{
		"run:\n\tstrict: true":         "not tabs",
		"log: {}\nlog: {}":             "already defined",
		"log: {}\n---\nrun: {}":        "more than one YAML document",
		"just words":                   "want keys and values",
		strings.Repeat("# c\n", 1<<19): "past the limit of 1 MiB",
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%.30q: got error %v, want one line with %q", text, err, want)
		}
	}
	if _, err := Load(Sources{File: "/no/such.yaml"}); err == nil {
		t.Error("a file that --config names must exist")
	}
}

func TestOrdinaryVariationsMeanTheSame(t *testing.T) {
	const plain = "run:\n  nic_env: true\n  memory: bind\nplugins:\n  site-x:\n    serves: [launch]\n    timeout: 5s\n"
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(plain)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	want, _ := load(t, plain)
	for name, text := range map[string]string{
		"CRLF": strings.ReplaceAll(plain, "\n", "\r\n"), "BOM": "\ufeff" + plain, "UTF-16": string(wide), "capitals": strings.ToUpper(plain),
		"dashes": strings.ReplaceAll(plain, "_", "-"), "no-break spaces": strings.ReplaceAll(plain, " ", "\u00a0"),
		"markers": "---\n" + plain + "---\n", "no list": strings.NewReplacer("[", "", "]", "", "5s", "5 s").Replace(plain),
	} {
		got, err := load(t, text)
		if err != nil || len(got.Problems) > 0 || got.Run != want.Run || !reflect.DeepEqual(got.Plugins, want.Plugins) {
			t.Errorf("%s: got %+v and error %v", name, got, err)
		}
	}
}

func FuzzConfig(f *testing.F) {
	f.Add("plugins: {a: {read: [/x], helpers: [[a, b]], settings: {1: 2001-01-01}}}\nroutes: {check: a}")
	f.Add("a: &x [*x]")
	f.Add("checks: {? [a]: b, c: {expect: ~, enabled: 0}}")
	f.Fuzz(func(t *testing.T, text string) {
		doc, err := parse([]byte(text))
		if err != nil {
			return
		}
		l := newLoader()
		l.add("fuzz", doc)
		// What the checker lets through must decode.
		if _, err := l.finish(); err != nil && !strings.Contains(err.Error(), "trusted_owners") {
			t.Error(err)
		}
	})
}
