// The Coulomb sum of the atoms' charges, with the conventions of electrostatics/coulomb.py.
#ifndef LMP_PAIR_ATOMNN_COULOMB_H
#define LMP_PAIR_ATOMNN_COULOMB_H

#include <array>
#include <memory>
#include <vector>

#include "pointers.h"

namespace LAMMPS_NS {

class KSpace;

// Two charges have the energy strength * q q' erf(gewald r) / r, which is the part that pppm computes for that gewald.
// LAMMPS would run pppm after the pair style, but the networks need the potential before they give forces. So this runs
// a pppm of its own, and for as long as it lives, that of the input is a stand-in which only holds the settings.
class AtomnnCoulomb : protected Pointers {
  public:
    AtomnnCoulomb(class LAMMPS *, double gewald, double strength);
    ~AtomnnCoulomb() override;
    bool is_periodic() const;
    void init();
    double *cutoff_for_kspace();
    void solve(bool with_virial, bool with_atom_virials);

    // For this rank's atoms. A virial is dE/d(strain) in the order of atomnn.h, and `shared_virial` is the part of the
    // whole box's that no atom has.
    std::vector<double> potentials;
    std::vector<std::array<double, 3>> forces;
    std::vector<std::array<double, 6>> virials;
    std::array<double, 6> shared_virial;

  private:
    [[noreturn]] void refuse_without_lines(const std::string &cause);
    void check_box();
    void check_kspace();
    double accuracy() const;
    double spacing_for_accuracy() const;
    double least_height() const;
    std::array<double, 3> mesh_lengths() const;
    void make_mesh();
    void update_mesh(double actual_mean_square);
    void run_pppm(bool with_virial, bool with_atom_virials);
    void sum_on_mesh(bool with_virial, bool with_atom_virials);
    void sum_pairs();

    const double gewald, strength;
    double reach;  // Å, far beyond where a pair of Gaussians has become one of points
    std::unique_ptr<KSpace> pppm;
    // What the mesh is made for: the mean square of the charges, the most Å between points, and a slab's box
    double mean_square = 0, spacing = 0, height = 0;
    std::array<double, 6> box = {};  // Domain::h, when pppm last heard of it
    std::vector<double *> force_rows;
};

}  // namespace LAMMPS_NS
#endif
