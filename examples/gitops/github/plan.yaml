# Posts the plan on each pull request as one comment, and keeps that comment up to date. Copy it to .github/workflows/.
#
# Set the variables KEEPER_REPOSITORY (the OWNER/NAME that your releases of nodeclass-keeper come from) and
# KEEPER_VERSION (a tag). If that is another private repository, set the secret KEEPER_TOKEN to a token that can read its
# contents: a workflow's own token reads no private repository but its own.
#
# The plan compares the pull request with its base branch. With the secret PLAN_KUBECONFIG, for the role in
# plan-role.yaml, it asks that cluster too, and so counts nodes and finds what will stop them.
name: plan

on:
  pull_request:
    paths: [clusters/prod/**]

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: plan-${{ github.event.pull_request.number }}
  cancel-in-progress: true

env:
  CLUSTER: prod
  MANIFESTS: clusters/prod

jobs:
  plan:
    runs-on: ubuntu-24.04
    steps:
      # The merge of the pull request, and its first parent, which is the base branch.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
          persist-credentials: false

      - name: Install nodeclass-keeper
        working-directory: ${{ runner.temp }}
        env:
          GH_TOKEN: ${{ secrets.KEEPER_TOKEN || github.token }}
          REPOSITORY: ${{ vars.KEEPER_REPOSITORY }}
          VERSION: ${{ vars.KEEPER_VERSION }}
        run: |
          archive="nodeclass-keeper-$VERSION-linux-amd64.tar.gz"
          gh release download "$VERSION" --repo "$REPOSITORY" --pattern "$archive" --pattern SHA256SUMS
          sha256sum --check --ignore-missing SHA256SUMS
          mkdir bin
          tar -xzf "$archive" -C bin nodeclass-keeper
          echo "$PWD/bin" >>"$GITHUB_PATH"

      - name: Plan
        id: plan
        env:
          PLAN_KUBECONFIG: ${{ secrets.PLAN_KUBECONFIG }}
        run: |
          git worktree add --quiet --detach "$RUNNER_TEMP/base" HEAD^
          mkdir -p "$RUNNER_TEMP/base/$MANIFESTS" "$MANIFESTS"
          against=(--base "$RUNNER_TEMP/base/$MANIFESTS")
          if [[ -n $PLAN_KUBECONFIG ]]; then
            (umask 077 && printenv PLAN_KUBECONFIG >"$RUNNER_TEMP/kubeconfig")
            against+=(--dry-run client --kubeconfig "$RUNNER_TEMP/kubeconfig")
          fi
          status=0
          nodeclass-keeper plan -f "$MANIFESTS" "${against[@]}" --cluster-name "$CLUSTER" -o markdown \
            >"$RUNNER_TEMP/plan.md" || status=$?
          # An earlier plan must not stand as if it were this one's.
          [[ -s $RUNNER_TEMP/plan.md ]] || echo "**The plan for $CLUSTER failed.** The job's log says why." >"$RUNNER_TEMP/plan.md"
          cat "$RUNNER_TEMP/plan.md" >>"$GITHUB_STEP_SUMMARY"
          echo "status=$status" >>"$GITHUB_OUTPUT"

      # The token of a pull request from a fork cannot comment. Its plan is in the job's summary.
      - name: Comment
        if: github.event.pull_request.head.repo.full_name == github.repository
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          export MARK="<!-- nodeclass-keeper plan: $CLUSTER -->"
          { echo "$MARK"; cat "$RUNNER_TEMP/plan.md"; } >"$RUNNER_TEMP/comment.md"
          issues="repos/$GITHUB_REPOSITORY/issues"
          id=$(gh api --paginate "$issues/$NUMBER/comments" \
            --jq '.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARK))) | .id' | tail -n 1)
          if [[ -n $id ]]; then
            gh api --silent --method PATCH "$issues/comments/$id" --field "body=@$RUNNER_TEMP/comment.md"
          else
            gh api --silent "$issues/$NUMBER/comments" --field "body=@$RUNNER_TEMP/comment.md"
          fi

      # Status 1 only means that there are changes.
      - name: Fail on an error or a refused manifest
        if: steps.plan.outputs.status > 1
        run: exit 1
