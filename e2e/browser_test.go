//go:build e2e

package e2e

import (
	"image"
	"image/png"
	"os"
	"testing"

	"github.com/gpuagent/gpuagent/internal/apptest"
	"github.com/gpuagent/gpuagent/sdk/plugintest"
)

// browse returns a page's DOM and its picture, as Chromium makes them.
func browse(t *testing.T, url string) (apptest.Result, image.Image) {
	t.Helper()
	dir := t.TempDir()
	chromium := plugintest.Program(t, "chromium") + " --headless --disable-gpu --no-first-run --disable-background-networking " +
		"--disable-component-update --window-size=1200,1400 --user-data-dir=" + dir
	if os.Geteuid() == 0 {
		chromium += " --no-sandbox"
	}
	dom := builds.Run(t, chromium+" --dump-dom --screenshot="+dir+"/page.png", url).OK()
	file, err := os.Open(dir + "/page.png")
	must(t, err)
	defer file.Close()
	picture, err := png.Decode(file)
	must(t, err)
	return dom, picture
}

// pixels counts those of one colour.
func pixels(picture image.Image, rgb uint32) (count int) {
	for y := range picture.Bounds().Dy() {
		for x := range picture.Bounds().Dx() {
			if r, g, b, _ := picture.At(x, y).RGBA(); r>>8<<16|g>>8<<8|b>>8 == rgb {
				count++
			}
		}
	}
	return count
}
