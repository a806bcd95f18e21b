# Fine-tune Llama 3 8B with LoRA:  hp recipe run llama3-8b-lora.yaml
# Instance type, devices, shard degree, image and mounts come from the cluster.
recipe: fine-tuning/llama/p4_hf_llama3_8b_seq8k_gpu_lora
model: meta-llama/Meta-Llama-3-8B
train: /fsx/dataset/tokenized_dataset/train
validation: /fsx/dataset/tokenized_dataset/validation
nodes: 1
batch_size: 1
overrides:                    # any other key of the launcher
  recipes.trainer.max_steps: 50
