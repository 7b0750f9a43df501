package wire

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/plugintest"
	"github.com/gpuagent/gpuagent/sdk/proptest"
)

func TestAnyBytesSurviveTheWire(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		data := rapid.OneOf(rapid.SliceOf(rapid.Byte()), rapid.Map(rapid.String(), func(s string) []byte { return []byte(s) })).Draw(t, "data")
		line, _ := json.Marshal(contentOf(data))
		var back content
		if err := json.Unmarshal(line, &back); err != nil || !bytes.Equal(back.bytes(), data) || bytes.ContainsRune(line, '\n') {
			t.Fatalf("%q went as %s", data, line)
		}
	})
}

// FuzzPluginOutput plays a plugin that prints anything.
func FuzzPluginOutput(f *testing.F) {
	f.Add(`{"call":"read_file","id":1,"params":{"path":"/a"}}` + "\n" + `{"result":{"findings":[{"status":"pass"}]}}`)
	f.Add(`{"call":"spawn","params":{}}` + "\r\n" + `{"call":"output"}` + "\n" + `{"error":{"code":"EPERM","status":3}}`)
	f.Fuzz(func(t *testing.T, output string) {
		req := Request{Method: Check, Params: core.CheckRequest{}, Host: plugintest.NewHost(t, plugintest.NewTree())}
		err := Call(context.Background(), Lines(strings.NewReader(output), io.Discard, 1024), req, new(core.CheckResult))
		if err == nil && !strings.Contains(output, "{") {
			t.Errorf("%q passes for a reply", output)
		}
	})
}
