// Package trust decides whether a config file or a plugin may be loaded: only
// if no one but root, the user and the site's named owners could have written it.
package trust

import (
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Owners are the user ids that are trusted besides root and this process's user.
type Owners []uint32

// ParseOwners looks up user names or numeric ids.
func ParseOwners(names []string) (Owners, error) {
	var owners Owners
	for _, name := range names {
		id, err := strconv.ParseUint(name, 10, 32)
		if err != nil {
			account, lookupErr := user.Lookup(name)
			if lookupErr != nil {
				return nil, fmt.Errorf("user %q is not in /etc/passwd: give the numeric id", name)
			}
			id, _ = strconv.ParseUint(account.Uid, 10, 32)
		}
		owners = append(owners, uint32(id))
	}
	return owners, nil
}

// Check returns an error with the cure if anyone else can change what path
// leads to: by writing the file, its folder or a folder above, or by way of a link.
func (o Owners) Check(path string) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	if err := o.check(path, 0, 0); err != nil {
		return fmt.Errorf("%s is not trusted: %w", path, err)
	}
	return nil
}

// CanHold reports whether a private folder made in dir, an absolute path, would stay private.
func (o Owners) CanHold(dir string) bool { return o.check(filepath.Clean(dir), 2, 0) == nil }

// check examines path, which lies height folders above the file, and all above it.
func (o Owners) check(path string, height, links int) error {
	const maxLinks = 40
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	isLink := info.Mode()&fs.ModeSymlink != 0
	// Above the file's own folder, a sticky bit keeps others from swapping what they do not own.
	shielded := isLink || height > 1 && info.Mode()&fs.ModeSticky != 0
	uid := info.Sys().(*syscall.Stat_t).Uid
	switch {
	case uid != 0 && int(uid) != os.Geteuid() && !slices.Contains(o, uid) && !isUnmapped(uid):
		return fmt.Errorf("%s belongs to user %d; chown it to root, or list that user in trusted_owners", path, uid)
	case shielded || info.Mode()&0o022 == 0:
	case info.Mode()&fs.ModeSticky != 0:
		return fmt.Errorf("anyone can write to its folder %s; move it into a folder of your own", path)
	default:
		return fmt.Errorf("others can write to %s (mode %04o); run: chmod go-w %[1]s", path, info.Mode().Perm())
	}
	if path == "/" {
		return nil
	}
	dir := filepath.Dir(path)
	if err := o.check(dir, height+1, links); err != nil || !isLink {
		return err
	}
	if links == maxLinks {
		return syscall.ELOOP
	}
	target, err := os.Readlink(path)
	if err == nil && !filepath.IsAbs(target) {
		dir, err = filepath.EvalSymlinks(dir)
		target = filepath.Join(dir, target)
	}
	if err != nil {
		return err
	}
	return o.check(filepath.Clean(target), height, links+1)
}

// isUnmapped reports whether uid stands for an owner outside a user namespace.
// Rootless containers show all of root's files so, and could load nothing otherwise.
func isUnmapped(uid uint32) bool {
	const overflowUID = 65534
	if uid != overflowUID {
		return false
	}
	text, err := os.ReadFile("/proc/self/uid_map")
	for line := range strings.Lines(string(text)) {
		var inside, outside, count uint64
		if _, err := fmt.Sscan(line, &inside, &outside, &count); err != nil || inside <= overflowUID && overflowUID < inside+count {
			return false
		}
	}
	return err == nil
}
