tag: demo
name: train
command: python3 train.py --steps 400
workdir: .
gpus: 1
time: 12h
resume: 3
