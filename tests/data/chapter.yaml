# The names in chapter.md.
Siobhan: "[[ʃɪvˈɔːn]]"
Niamh: Neeve
Ирина Орлова: Irina Orlova
