.PHONY: e2e
