"""Speed and memory, as ratios against rivals. docs/performance.md has the method and results."""
