package agent

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/core/config"
)

// AMD's exporter has a daemon named gpuagent, so ours goes by another name.
const (
	folderName     = "gpuagent-node"
	socketName     = "agent.sock"
	systemStateDir = "/var/lib/" + folderName
	systemSocket   = "/run/" + folderName + "/" + socketName
)

// StateDir returns the folder in which an agent of this user keeps its store.
func StateDir(cfg config.Agent, env core.Env) (string, error) {
	switch home := cmp.Or(env["XDG_STATE_HOME"], filepath.Join(env["HOME"], ".local/state")); {
	case cfg.StateDir != "":
		return cfg.StateDir, nil
	case os.Geteuid() == 0:
		return systemStateDir, nil
	case filepath.IsAbs(home):
		// Nodes share home folders, and must not share verdicts.
		host, err := os.Hostname()
		return filepath.Join(home, folderName, host), err
	}
	return "", errors.New("there is no home folder to keep the state in: name one with --state-dir")
}

// Socket returns where an agent of this user listens.
func Socket(cfg config.Agent, env core.Env) (string, error) {
	switch runtime := env["XDG_RUNTIME_DIR"]; {
	case cfg.Socket != "":
		return cfg.Socket, nil
	case os.Geteuid() == 0:
		return systemSocket, nil
	case filepath.IsAbs(runtime):
		return filepath.Join(runtime, folderName, socketName), nil
	}
	dir, err := StateDir(cfg, env)
	return filepath.Join(dir, socketName), err
}

// FindSocket returns the socket for a client: that of the user's own agent if there is one, else the node's.
func FindSocket(cfg config.Agent, env core.Env) string {
	own, _ := Socket(cfg, env)
	if _, err := os.Stat(own); err == nil || cfg.Socket != "" {
		return own
	}
	return systemSocket
}
