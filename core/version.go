package core

// Version is the release of gpuagent and of its first-party plugins.
const Version = "0.1.0"
