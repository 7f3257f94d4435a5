# BatchNorm recalibration under covariate shift (Li et al., 2016; Schneider et al., 2020), in a small segmentation
# network. It needs no download, and takes about two minutes on one core.
#
# segmentation-recalibration/scenes.py has the data and the network. The pilot, segmentation-recalibration/pilot.yaml,
# used other seeds and other test scenes.
format: 1
title: Does recalibrating BatchNorm on shifted images recover a segmentation network's IoU?
about: >
  A small U-Net labels each pixel as background or as one of ten digits. The scenes are synthetic: each has three of
  scikit-learn's handwritten digits on a mottled background, so the verdicts are about scenes like these and not about
  photographs. Recalibration re-estimates the BatchNorm statistics on shifted training images, without their masks, and
  changes no weight. The control re-estimates them on unshifted images.
known: >
  In a pilot with 3 other seeds and 99 other test scenes, the mean IoU was 0.91 on clean images. Low contrast took it to
  0.70, recalibration to 0.90 and the control to 0.69. Fog took it to 0.68, and recalibration to 0.72. An earlier try on
  those seeds and scenes trained with random crops and also added noise. None of the 200 test scenes had been scored.

data:
  name: synthetic digit scenes
  function: "segmentation-recalibration/scenes.py:make_scenes"
  targets: masks
  ignore: 255             # the faint edges of the strokes
seeds: 10

models:
  unet:
    architecture: "segmentation-recalibration/scenes.py:UNet"
    train: {epochs: 12, batch: 16, optimizer: adam, lr: 0.01, weight_decay: 0}

conditions:
  clean:              {}
  recalibrate:        {swap: {from: train}}
  faint:              {corruption: contrast, severity: 3}
  faint_recalibrated: [faint, recalibrate]    # the statistics come from faint images
  faint_control:      [recalibrate, faint]    # the statistics come from clean images
  fog:                {corruption: fog, severity: 3}
  fog_recalibrated:   [fog, recalibrate]

controls:
  segments_clean_scenes: {predict: clean > 0.8}
  contrast_hurts:        {predict: faint < clean - 0.05}

hypotheses:
  recalibration_helps:
    null: Under low contrast, recalibration raises the IoU by at most 0.1.
    alternative: Under low contrast, recalibration raises the IoU by more than 0.1.
    predict: faint_recalibrated > faint
    margin: 0.1
  needs_shifted_images:
    null: Statistics from faint images give an IoU at most 0.1 higher than statistics from clean images.
    alternative: Statistics from faint images give an IoU over 0.1 higher than statistics from clean images.
    predict: faint_recalibrated > faint_control
    margin: 0.1
  recovery_is_complete:
    null: After recalibration, the IoU on faint images differs from that on clean images by at least 0.03.
    alternative: After recalibration, the IoU on faint images is within 0.03 of that on clean images.
    predict: faint_recalibrated ~ clean
    margin: 0.03
  helps_less_in_fog:
    null: Recalibration gains at most 0.05 more under low contrast than under fog.
    alternative: Recalibration gains over 0.05 more under low contrast than under fog.
    predict: faint_recalibrated - faint > fog_recalibrated - fog
    margin: 0.05

show:
  IoU by condition: {terms: [clean, faint, faint_control, faint_recalibrated, fog, fog_recalibrated]}
