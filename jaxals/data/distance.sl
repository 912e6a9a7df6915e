; The distance between two integers, in SyGuS-IF version 2.
(set-logic LIA)
(synth-fun distance ((x Int) (y Int)) Int
  ((Number Int) (Test Bool))
  ((Number Int (x y 0 1 (+ Number Number) (- Number Number) (ite Test Number Number)))
   (Test Bool ((<= Number Number) (and Test Test) (not Test)))))
(constraint (= (distance 3 10) 7))
(constraint (= (distance 12 4) 8))
(constraint (= (distance (- 5) 9) 14))
(constraint (= (distance 6 (- 20)) 26))
(constraint (= (distance (- 8) (- 3)) 5))
(constraint (= (distance (- 1) (- 18)) 17))
(constraint (= (distance 41 41) 0))
(check-synth)
