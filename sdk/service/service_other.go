//go:build !linux

package service

func passCredentials(uintptr) {}
