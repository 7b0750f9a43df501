package wire

import (
	"sync"

	"github.com/gpuagent/gpuagent/core"
)

// A large node is 60 KB of JSON. Sending it to every check would be a third of
// the agent's work, so a process keeps the node for as long as its number stands.

// NodeNumbers is gpuagent's side of that, for one process. The zero value is ready.
type NodeNumbers struct {
	mu     sync.Mutex
	latest *core.Node
	number uint64
}

// of returns 0, which promises nothing, if n is nil.
func (n *NodeNumbers) of(node *core.Node) uint64 {
	if n == nil {
		return 0
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if node != n.latest {
		n.latest, n.number = node, n.number+1
	}
	return n.number
}

// keptNode is the plugin's side.
type keptNode struct {
	// mu is held during a fetch, which is quick: the number has waited for discovery.
	mu     sync.Mutex
	node   *core.Node
	number uint64
}

func (k *keptNode) get(r *remote) (*core.Node, error) {
	number, err := call[uint64](r, callNodeNumber, nil)
	if err != nil {
		return nil, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if number == 0 || number != k.number {
		node, err := call[*core.Node](r, callNode, nil)
		if err != nil {
			return nil, err
		}
		k.node, k.number = node, number
	}
	return k.node, nil
}
