package kernlog_test

import (
	"strings"
	"testing"

	"github.com/gpuagent/gpuagent/internal/kernlog"
	"github.com/gpuagent/gpuagent/sdk/machine"
	"github.com/gpuagent/gpuagent/sdk/plugintest"
)

func TestFollowingASavedLogThatGrowsOrIsReplaced(t *testing.T) {
	tree := plugintest.NewTree()
	follower := kernlog.NewFollower(machine.WithNode(tree, nil))
	for _, step := range [][2]string{
		{"4,1,1,-;a\n", "a"}, {"4,1,1,-;a\n", ""}, {"4,1,1,-;a\n4,2,2,-;b\n", "b"},
		{"4,3,3,-;c\n4,4,4,-;d\n", "cd"}, {"4,5,5,-;e\n", "e"}, {"", ""}, {"4,6,6,-;f\n", "f"},
	} {
		tree.Write("/dev/kmsg", step[0])
		records, err := follower.Next(t.Context())
		var got strings.Builder
		for _, r := range records {
			got.WriteString(r.Text)
		}
		if err != nil || got.String() != step[1] {
			t.Errorf("%q gives %q and %v, want %q", step[0], got.String(), err, step[1])
		}
	}
}
