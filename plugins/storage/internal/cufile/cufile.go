// Package cufile reads cufile.json, the configuration of NVIDIA's libcufile.
package cufile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/gpuagent/gpuagent/core"
)

// maxSize is a hundred times NVIDIA's commented sample.
const maxSize = 1 << 20

// Config holds the keys that bear on a route. Others are ignored.
type Config struct {
	Properties struct {
		// AllowCompat is nil only where no file and no variable says anything.
		AllowCompat *bool    `json:"allow_compat_mode"`
		ForceCompat bool     `json:"force_compat_mode"`
		P2PDMA      bool     `json:"use_pci_p2pdma"`
		RDMAWrites  *bool    `json:"gds_rdma_write_support"`
		PeerType    string   `json:"rdma_peer_type"`
		Addresses   []string `json:"rdma_dev_addr_list"`
	} `json:"properties"`
	// Block is by kind of device: nvme, nvmeof, raid.
	Block struct {
		NVMe    Device `json:"nvme"`
		Fabrics Device `json:"nvmeof"`
		RAID    Device `json:"raid"`
	} `json:"block"`
	FS struct {
		Lustre   FileSystem `json:"lustre"`
		BeeGFS   FileSystem `json:"beegfs"`
		Weka     FileSystem `json:"weka"`
		GPFS     FileSystem `json:"gpfs"`
		VirtioFS Device     `json:"virtiofs"`
	} `json:"fs"`
	Denylist Denylist `json:"denylist"`
	// Blacklist is the older name of Denylist. Parse moves its entries there.
	Blacklist Denylist `json:"blacklist"`

	// Overrides names the variables that were applied, by key.
	Overrides map[string]string `json:"-"`
}

// Device is the section of one kind of device.
type Device struct {
	P2PDMA bool `json:"use_pci_p2pdma"`
}

// FileSystem is the section of one network file system.
type FileSystem struct {
	// POSIXUpToKiB is the size up to which I/O is not direct.
	POSIXUpToKiB int64    `json:"posix_gds_min_kb"`
	WekaWrites   bool     `json:"rdma_write_support"`
	GPFSWrites   bool     `json:"gds_write_support"`
	Addresses    []string `json:"rdma_dev_addr_list"`
	Mounts       map[string]struct {
		Addresses []string `json:"rdma_dev_addr_list"`
	} `json:"mount_table"`
}

// Denylist names what libcufile must not use directly.
type Denylist struct {
	Drivers     []string `json:"drivers"`
	Devices     []string `json:"devices"`
	Mounts      []string `json:"mounts"`
	FileSystems []string `json:"filesystems"`
}

// Parse reads JSON with comments. An error starts with the line and column.
func Parse(data []byte) (*Config, error) {
	if len(data) > maxSize {
		return nil, errors.New("1:1: the file is larger than the limit of 1 MiB")
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("1:1: the file is UTF-16 or not text: save it as UTF-8")
	}
	data = bytes.TrimPrefix(data, []byte("\xef\xbb\xbf"))
	plain, unclosed := blankComments(data)
	if unclosed >= 0 {
		return nil, faultAt(data, unclosed, "the comment is never closed")
	}
	c := &Config{}
	err := json.Unmarshal(plain, c)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		cause := syntax.Error()
		at := max(int(syntax.Offset)-1, 0)
		if char, _ := utf8.DecodeRune(data[at:]); char >= utf8.RuneSelf && strings.HasPrefix(cause, "invalid character") {
			cause = fmt.Sprintf("%#U is not JSON: retype the quotes and blanks that were pasted", char)
		} else if strings.Contains(cause, `'"' after`) {
			cause = "a comma is missing before this"
		}
		return nil, faultAt(data, at, cause)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, faultAt(data, int(wrong.Offset)-1,
			fmt.Sprintf("%s cannot be a %s", strings.TrimPrefix(wrong.Field, "."), wrong.Value))
	}
	if err != nil {
		return nil, faultAt(data, 0, err.Error())
	}
	if err := checkCase(plain); err != nil {
		return nil, err
	}
	if c.Properties.AllowCompat == nil {
		c.Properties.AllowCompat = new(false) // as NVIDIA's own checker takes it
	}
	d, b := &c.Denylist, c.Blacklist
	d.Drivers, d.Devices = append(d.Drivers, b.Drivers...), append(d.Devices, b.Devices...)
	d.Mounts, d.FileSystems = append(d.Mounts, b.Mounts...), append(d.FileSystems, b.FileSystems...)
	return c, nil
}

// checkCase refuses a key of Config that has capitals. encoding/json has taken it
// for the real one, which libcufile may well not do.
func checkCase(plain []byte) error {
	known, _ := json.Marshal(Config{})
	for _, span := range regexp.MustCompile(`("\w*[A-Z]\w*")\s*:`).FindAllSubmatchIndex(plain, -1) {
		key := plain[span[2]:span[3]]
		if lower := bytes.ToLower(key); bytes.Contains(known, lower) {
			return faultAt(plain, span[2], fmt.Sprintf("libcufile may ignore %s: write %s", key, lower))
		}
	}
	return nil
}

func faultAt(data []byte, offset int, cause string) error {
	before := data[:min(max(offset, 0), len(data))]
	line := before[bytes.LastIndexByte(before, '\n')+1:]
	return fmt.Errorf("%d:%d: %s", bytes.Count(before, []byte{'\n'})+1, utf8.RuneCount(line)+1, cause)
}

// blankComments turns comments into blanks, so that offsets stay true. It also
// returns where a comment starts that never ends, or -1.
func blankComments(data []byte) (plain []byte, unclosed int) {
	plain = slices.Clone(data)
	inString := false
	for i := 0; i < len(plain); i++ {
		size := 0
		switch rest := plain[i:]; {
		case rest[0] == '"':
			inString = !inString
		case inString:
			if rest[0] == '\\' {
				i++
			}
		case bytes.HasPrefix(rest, []byte("//")):
			if size = bytes.IndexAny(rest, "\r\n"); size < 0 {
				size = len(rest)
			}
		case bytes.HasPrefix(rest, []byte("/*")):
			end := bytes.Index(rest[2:], []byte("*/"))
			if end < 0 {
				return nil, i
			}
			size = end + 4
		}
		for n := range size {
			plain[i+n] = ' '
		}
	}
	return plain, -1
}

// The keys that a variable can override.
const (
	KeyAllowCompat = "properties.allow_compat_mode"
	KeyForceCompat = "properties.force_compat_mode"
	KeyP2PDMA      = "properties.use_pci_p2pdma"
)

// Override applies the CUFILE_ variables. It returns an error for a value that
// is neither true nor false, since libcufile's reading of it is unknown.
func (c *Config) Override(env core.Env) error {
	c.Overrides = map[string]string{}
	for _, o := range []struct {
		variable, key string
		set           func(bool)
	}{
		{"CUFILE_ALLOW_COMPAT_MODE", KeyAllowCompat, func(v bool) { c.Properties.AllowCompat = &v }},
		{"CUFILE_FORCE_COMPAT_MODE", KeyForceCompat, func(v bool) { c.Properties.ForceCompat = v }},
		{"CUFILE_USE_PCIP2PDMA", KeyP2PDMA, func(v bool) { c.Properties.P2PDMA = v }},
	} {
		switch value := strings.ToLower(env[o.variable]); value {
		case "":
		case "true", "1", "false", "0":
			o.set(value == "true" || value == "1")
			c.Overrides[o.key] = o.variable + "=" + env[o.variable]
		default:
			return fmt.Errorf("%s is %.20q, which is neither true nor false", o.variable, env[o.variable])
		}
	}
	return nil
}

// Addresses returns the RDMA addresses for a mount: its own, or else its file
// system's, or else the general ones.
func (c *Config) Addresses(fs FileSystem, mountPoint string) []string {
	for point, entry := range fs.Mounts {
		if strings.TrimSuffix(point, "/") == mountPoint && len(entry.Addresses) > 0 {
			return entry.Addresses
		}
	}
	if len(fs.Addresses) > 0 {
		return fs.Addresses
	}
	return c.Properties.Addresses
}
