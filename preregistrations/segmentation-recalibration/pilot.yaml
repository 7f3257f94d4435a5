# The pilot of ../segmentation-recalibration.yaml. Its seeds and its test scenes are not used in the study.
format: 1
title: Pilot of BatchNorm recalibration in a segmentation network

data: {function: "scenes.py:make_scenes", options: {sample: pilot}, targets: masks, ignore: 255}
seeds: [100, 101, 102]

models:
  unet:
    architecture: "scenes.py:UNet"
    train: {epochs: 12, batch: 16, optimizer: adam, lr: 0.01, weight_decay: 0}

conditions:
  clean:              {}
  recalibrate:        {swap: {from: train}}
  faint:              {corruption: contrast, severity: 3}
  faint_recalibrated: [faint, recalibrate]
  faint_control:      [recalibrate, faint]
  fog:                {corruption: fog, severity: 3}
  fog_recalibrated:   [fog, recalibrate]

hypotheses:
  recovers: {predict: faint_recalibrated > faint}

show:
  all: {terms: [clean, faint, faint_recalibrated, faint_control, fog, fog_recalibrated]}
