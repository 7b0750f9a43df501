package trust

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCheck(t *testing.T) {
	type layout struct{ above, dir, file, link string }
	for name, c := range map[string]struct {
		change func(layout) error
		owners Owners
		want   string
		root   bool
	}{
		"private":            {change: func(layout) error { return nil }},
		"group writes file":  {change: func(l layout) error { return os.Chmod(l.file, 0o664) }, want: "run: chmod go-w "},
		"all write folder":   {change: func(l layout) error { return os.Chmod(l.dir, 0o757) }, want: "/dir (mode 0757)"},
		"all write above":    {change: func(l layout) error { return os.Chmod(l.above, 0o777) }, want: "/above (mode 0777)"},
		"sticky folder":      {change: func(l layout) error { return os.Chmod(l.dir, 0o777|os.ModeSticky) }, want: "move it into a folder of your own"},
		"sticky above":       {change: func(l layout) error { return os.Chmod(l.above, 0o777|os.ModeSticky) }},
		"another's file":     {change: func(l layout) error { return os.Chown(l.file, 4242, 0) }, want: "belongs to user 4242", root: true},
		"another's folder":   {change: func(l layout) error { return os.Chown(l.dir, 4242, 0) }, want: "list that user in trusted_owners", root: true},
		"a configured owner": {change: func(l layout) error { return os.Chown(l.file, 4242, 0) }, owners: Owners{4242}, root: true},
	} {
		t.Run(name, func(t *testing.T) {
			if c.root && os.Geteuid() != 0 {
				t.Skip("giving a file away needs root")
			}
			top := t.TempDir()
			l := layout{top + "/above", top + "/above/dir", top + "/above/dir/file", top + "/link"}
			err := errors.Join(os.Chmod(top, 0o700), os.Chmod(filepath.Dir(top), 0o700), os.MkdirAll(l.dir, 0o755),
				os.WriteFile(l.file, nil, 0o644), os.Symlink("above/dir/file", l.link), c.change(l))
			if err != nil {
				t.Fatal(err)
			}
			for _, path := range []string{l.file, l.link} {
				if err := c.owners.Check(path); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
					t.Errorf("%s: got error %v, want %q", path, err, c.want)
				}
			}
		})
	}
}
