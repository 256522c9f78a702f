# The quick part of `hatch run lint`. mypy is too slow for each commit.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: python
        additional_dependencies: &ruff ["ruff>=0.17.8"]
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: python
        additional_dependencies: *ruff
        types_or: [python, markdown]
      - id: merge-conflicts
        name: no conflict markers
        entry: "^(<{7}|>{7}) "
        language: pygrep
        types: [text]
