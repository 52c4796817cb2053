"""Why a map changes between runs: reruns, their variance, and the experiments that name a cause."""
