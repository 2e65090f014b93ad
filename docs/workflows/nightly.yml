# A night on a self-hosted runner, whose changes to ep_knowledge become a pull request.
# The runner needs Git, the GitHub CLI and a Python with sweep installed. In the repository's
# settings, allow Actions to create pull requests. Each night starts from the merged knowledge.
# An alarm fails every night until it is fixed, or you run `sweep accept` in the runner's checkout.
name: nightly
on:
  schedule:
    - cron: "0 2 * * *" # UTC
  workflow_dispatch:
permissions:
  contents: write
  pull-requests: write
concurrency: nightly
jobs:
  sweep:
    runs-on: [self-hosted, Windows, ARM64]
    timeout-minutes: 420
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          clean: false # results/ holds the earlier nights and the standards
      - run: python -m sweep nightly --catalog qnn --budget 5h
      - name: Propose the knowledge diff
        if: ${{ !cancelled() }} # also after an alarm, which is exit status 3 or 4
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          python -m sweep knowledge check
          if [ -z "$(git status --porcelain -- 'ep_knowledge/*.json')" ]; then exit 0; fi
          branch="knowledge/$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT"
          git switch -c "$branch"
          git add -- 'ep_knowledge/*.json'
          git -c user.name=sweep -c user.email=sweep@users.noreply.github.com \
            commit -m "Record the findings of the night of $(date +%F)"
          git push origin "$branch"
          gh pr create --fill --head "$branch"
