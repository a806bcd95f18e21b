name: rates
command: python3 train.py --lr {lr} --seed {seed}
workdir: .
gpus: 1
grid:
  lr: [1e-1, 3e-2]
  seed: [1, 2]
parallel: 4
