// Activations that more than one kernel applies, in fp32.
#pragma once
#include "ptx.cuh"

// The erf form. The normal distribution's tail is formula 7.1.26 of Abramowitz and Stegun, which is
// within 1e-7 and takes half the instructions of `erff`.
INLINE float gelu(float x) {
  const float t = reciprocal(1.0f + 0.23164189f * fabsf(x));
  const float series =
      t * (0.127414796f +
           t * (-0.142248368f + t * (0.710706871f + t * (-0.726576014f + t * 0.530702715f))));
  const float tail = series * power_of_two(-0.72134752f * x * x);
  return fmaxf(x, 0.0f) - fabsf(x) * tail;
}

INLINE float sigmoid(float x) { return reciprocal(1.0f + power_of_two(-1.44269504f * x)); }

// x + sin^2(alpha x) / alpha. The codecs were trained with the small term that guards the division.
INLINE float snake(float x, float alpha) {
  const float sine = __sinf(alpha * x);
  return x + sine * sine * reciprocal(alpha + 1e-9f);
}
