name: line
workdir: .
stages:
  - name: prepare
    cpus: 2
    command: echo 400 > "$HP_PIPELINE_DIR/steps"
  - name: train
    gpus: 1
    time: 12h
    resume: 3
    command: python3 train.py --steps "$(cat "$HP_PIPELINE_DIR/steps")" --output "$HP_PIPELINE_DIR/model.json"
  - name: score
    command: python3 -m json.tool "$HP_PIPELINE_DIR/model.json"
