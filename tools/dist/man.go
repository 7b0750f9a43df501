package main

import (
	"fmt"
	"regexp"
	"strings"
)

// manPages returns roff by page name: gpuagent, and gpuagent-COMMAND for each command.
// They are made from --help, since a plugin's command parses flags that cobra does not know.
func manPages(p program, version string) (map[string]string, error) {
	commands, err := p.output("__complete", "")
	if err != nil {
		return nil, err
	}
	pages := map[string]string{}
	var related []string
	for line := range strings.Lines(commands) {
		command, summary, ok := strings.Cut(strings.TrimSpace(line), "\t")
		if !ok || command == "help" {
			continue
		}
		body, err := commandHelp(p, command)
		if err != nil {
			return nil, err
		}
		name := "gpuagent-" + command
		pages[name] = manPage(name, version, summary, body, "gpuagent(1)")
		related = append(related, name+"(1)")
	}
	help, err := p.output("--help")
	summary, rest, _ := strings.Cut(help, "\n")
	pages["gpuagent"] = manPage("gpuagent", version, summary, verbatim(rest), strings.Join(related, ", "))
	return pages, err
}

// commandHelp returns the help of a command, and a section for each subcommand that it lists.
func commandHelp(p program, command string) (string, error) {
	help, err := p.output(command, "--help")
	if err != nil {
		return "", err
	}
	listing, entry := help, `(?m)^  gpuagent `+command+` ([a-z]+) `
	if _, rest, ok := strings.Cut(help, "Available Commands:\n"); ok {
		listing, _, _ = strings.Cut(rest, "\n\n")
		entry = `(?m)^  (\S+) `
	}
	sections := []string{verbatim(help)}
	for _, match := range regexp.MustCompile(entry).FindAllStringSubmatch(listing, -1) {
		help, err := p.output(command, match[1], "--help")
		if err != nil {
			return "", err
		}
		sections = append(sections, fmt.Sprintf(".SS gpuagent %s %s\n%s", command, match[1], verbatim(help)))
	}
	return strings.Join(sections, ""), nil
}

func manPage(name, version, summary, body, related string) string {
	return fmt.Sprintf(`.TH %s 1 "" "gpuagent %s" "gpuagent manual"
.SH NAME
%s \- %s
.SH DESCRIPTION
%s.SH SEE ALSO
.na
.nh
%s
.PP
The manual is in /usr/share/doc/gpuagent.
`, strings.ToUpper(name), version, name, escape(summary), body, escape(related))
}

func verbatim(text string) string {
	return ".nf\n" + escape(strings.TrimSpace(text)) + "\n.fi\n"
}

// escape keeps text from being read as roff, and its hyphens and quotes fit for pasting.
func escape(text string) string {
	return strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "\n.", "\n\\&.").Replace(text)
}
