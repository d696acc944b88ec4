apiVersion: v2
name: huvm
description: Lets pods share GPUs, and use more GPU memory than a card has
version: 0.1.0
appVersion: 0.1.0
